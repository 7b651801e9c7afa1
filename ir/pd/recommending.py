"""Layers of models that predict clicks. Their embeddings start with two counts: the shows and the clicks."""

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ..types import DType
from ._boxes import columns
from ._common import check_rank, positions
from .indexing import embedding

_LEAST_SHOWS = 1e-7
# A row of a tree holds the node's item, its layer and its parent, and then its children.
_FIRST_CHILD = 3


@composite
def cvm(x: Value, cvm: Value, *, use_cvm: bool = True) -> Value:
    """Turns the two counts into the logarithms of the shows and of the click rate, or without `use_cvm` drops them.

    Only Paddle's backward op reads `cvm`.
    """
    check_rank(x, 2)
    prim.require_at_least(x.shape[1], 2, f"{x.type} does not start with two counts")
    rest = columns(x, 2, x.shape[1] - 2)
    if not use_cvm:
        return rest
    shows, clicks = (prim.log(columns(x, place) + 1.0) for place in (0, 1))
    return prim.concat([shows, clicks - shows, rest], axis=1)


@composite
def data_norm(
    x: Value,
    batch_size: Value,
    batch_sum: Value,
    batch_square_sum: Value,
    scale_w: Value | None,
    bias: Value | None,
    *,
    slot_dim: int = -1,
) -> tuple[Value, Value, Value]:
    """Normalises each column by running totals, and also gives the means and the scales.

    With a `slot_dim`, a row is a run of embeddings of that length, and one that was never shown gives zeros.
    """
    check_rank(x, 2)
    means, scales = batch_sum / batch_size, prim.sqrt(batch_size / batch_square_sum)
    y = (x - means) * scales
    y = y if scale_w is None else y * scale_w
    y = y if bias is None else y + bias
    return prim.where(were_shown(x, slot_dim), y, 0) if slot_dim > 0 else y, means, scales


def were_shown(x: Value, slot_dim: int) -> Value:
    """For each element, whether its embedding has shows."""
    prim.require_equal(x.shape[1] % slot_dim, 0, f"the rows of {x.type} are not embeddings of {slot_dim}")
    shows = prim.take(x, positions(x.shape[1], 0, 1) // slot_dim * slot_dim, axis=1, checked=False)
    return prim.bit_not(prim.abs(shows) < _LEAST_SHOWS)


@composite
def tdm_child(x: Value, tree_info: Value, *, child_nums: int, dtype: DType = DType.i32) -> tuple[Value, Value]:
    """The children of each node, along a new last axis, and which of them are items. Node 0 is padding."""
    check_rank(tree_info, 2)
    if child_nums < 1:
        raise IrtoolError(f"child_nums must be at least 1, not {child_nums}")
    prim.require_at_least(tree_info.shape[1], _FIRST_CHILD + child_nums, f"{tree_info.type} has too few children")
    children = prim.take(columns(tree_info, _FIRST_CHILD, child_nums), x, axis=0)
    has_children = prim.ne(prim.reshape(x, shape=(*x.shape, 1)), 0) & prim.ne(columns(children, 0), 0)
    children = prim.where(has_children, children, 0)
    items = prim.take(prim.reshape(columns(tree_info, 0), shape=tree_info.shape[:1]), children, axis=0)
    return prim.convert(children, dtype), prim.convert(has_children & prim.ne(items, 0), dtype)


@composite
def lookup_table_dequant(w: Value, ids: Value, *, padding_idx: int = -1) -> Value:
    """An embedding whose rows hold their lowest and their highest value, and then four levels in each float32.

    The ids end in an axis of size 1.
    """
    x = embedding(prim.reshape(ids, shape=ids.shape[:-1]), w, padding_idx=padding_idx)
    prim.require_at_least(x.shape[-1], 2, f"the rows of {w.type} lack their range")
    *batch, width = x.shape
    words = prim.reshape(prim.bitcast(columns(x, 2, width - 2), dtype=DType.i32), shape=(*batch, width - 2, 1))
    levels = words // prim.constant([1, 2**8, 2**16, 2**24], shape=[4], dtype=DType.i32) % 256
    levels = prim.reshape(prim.convert(levels, x.dtype), shape=(*batch, 4 * (width - 2)))
    lowest, highest = columns(x, 0), columns(x, 1)
    return (highest - lowest) / 256.0 * levels + lowest
