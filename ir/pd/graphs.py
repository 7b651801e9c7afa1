"""Message passing on a graph whose edges are two vectors of node numbers."""

from collections.abc import Callable

from .. import internal_ops, prim, sizes
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ..prim import Int
from ..types import DType
from ._common import check_choice, if_equal
from ._places import flattened
from ._segments import Segments, count_up, offsets_of
from .checks import assert_
from .counting import group_rows
from .indexing import masked_select
from .updating import pooled_rows

_MESSAGES: dict[str, Callable[[Value, Value], Value]] = {"ADD": prim.add, "MUL": prim.mul}


@composite
def send_u_recv(x: Value, src_index: Value, dst_index: Value, out_size: Int = 0, *, reduce_op: str = "SUM") -> Value:
    """Send a row along each edge of a graph and pool what arrives. Without `out_size` the nodes stay the same."""
    sent = prim.take(x, flattened(src_index), axis=0)
    if reduce_op in ("MAX", "MIN"):
        sources, targets = (prim.convert(flattened(each), DType.i64) for each in (src_index, dst_index))
        sent = internal_ops.once_per_edge(sent, targets * x.shape[0] + sources)
    return _received(x, sent, dst_index, out_size, reduce_op)


@composite
def send_ue_recv(
    x: Value,
    y: Value,
    src_index: Value,
    dst_index: Value,
    out_size: Int = 0,
    *,
    message_op: str = "ADD",
    reduce_op: str = "SUM",
) -> Value:
    """Like `send_u_recv`, but each row is first added to its edge's row of `y`, or multiplied by it."""
    sent = _messages(prim.take(x, flattened(src_index), axis=0), y, message_op)
    return _received(x, sent, dst_index, out_size, reduce_op)


@composite
def send_uv(x: Value, y: Value, src_index: Value, dst_index: Value, *, message_op: str = "ADD") -> Value:
    """For each edge, the sum or the product of its source's row of `x` and its target's row of `y`."""
    return _messages(prim.take(x, flattened(src_index), axis=0), prim.take(y, flattened(dst_index), axis=0), message_op)


def _messages(x: Value, y: Value, message_op: str) -> Value:
    """The rows broadcast against each other."""
    check_choice("message_op", message_op, *_MESSAGES)
    if not y.rank:
        raise IrtoolError(f"{y.type} has no row for each edge")
    edges = prim.require_equal(x.shape[0], y.shape[0], f"{y.type} does not have a row for each of {x.shape[0]} edges")
    rank = max(x.rank, y.rank)
    x, y = (prim.reshape(each, shape=(edges, *[1] * (rank - each.rank), *each.shape[1:])) for each in (x, y))
    return _MESSAGES[message_op](x, y)


def _received(x: Value, sent: Value, dst_index: Value, out_size: Int, reduce_op: str) -> Value:
    count = sizes.maximum(prim.size_of(out_size), 0)
    return pooled_rows(sent, flattened(dst_index), if_equal(count, 0, x.shape[0], count), reduce_op)


@composite
def reindex_graph(x: Value, neighbors: Value, count: Value) -> tuple[Value, Value, Value]:
    """Numbers the nodes `x`, and then their `neighbors` as they first appear. Gives sources, targets and the nodes.

    `count` says how many neighbours each node has. With several kinds of edge, it goes through the nodes for each.
    """
    x, neighbors, count = map(flattened, (x, neighbors, count))
    prim.require_at_least(x.numel, 1, "a graph needs a node")
    counted = prim.eq(prim.reduce_sum(count, axes=(0,)), neighbors.numel)
    assert_(counted & (count >= 0), message="the counts do not add up to the number of neighbours")
    nodes = prim.concat([x, neighbors], axis=0)
    firsts, groups, _ = group_rows(nodes, grouping="first seen")
    of_x = prim.slice(groups, axis=0, start=0, size=x.numel)
    of_neighbors = prim.slice(groups, axis=0, start=x.numel, size=neighbors.numel)

    is_new = firsts >= x.numel
    numbers = prim.cumsum(prim.convert(is_new, DType.i64), axis=0) + (x.numel - 1)
    numbers = prim.scatter(numbers, of_x, count_up(x.numel), axis=0, combine="set")  # the last of repeated nodes wins
    numbers = prim.convert(numbers, x.dtype)
    owners = Segments(offsets_of(count), neighbors.numel).owners % x.numel
    sources = prim.take(numbers, of_neighbors, axis=0)
    targets = prim.take(numbers, prim.take(of_x, owners, axis=0), axis=0)
    return sources, targets, prim.concat([x, masked_select(prim.take(nodes, firsts, axis=0), is_new)], axis=0)
