"""The ops of Paddle 1's DynamicRNN, which steps through a batch of sequences with the longest first.

A rank table is i64 `[2, sequences]`: the number of each sequence in that order, and its length.
"""

from .. import prim
from ..core import Value
from ..opdef import composite
from ..types import DType
from ._common import positions
from ._segments import Segments, as_size, flat, runs_of
from .reduction import sum
from .reshaping import stack, unstack


@composite
def lod_rank_table(offsets: Value) -> Value:
    """Two rows: the indices of the sequences from the longest down, and their lengths."""
    parts = Segments(offsets, 0)
    order = prim.sort_order(parts.lengths, axis=0, count=parts.count, descending=True)
    return stack([order, prim.take(parts.lengths, order, axis=0)])


@composite
def max_sequence_len(table: Value) -> Value:
    """The length of the longest sequence in a rank table."""
    return prim.maximum(prim.reduce_max(unstack(table, num=2)[1], axes=(0,)), 0)


@composite
def lod_tensor_to_array(x: Value, offsets: Value, table: Value) -> tuple[Value, Value]:
    """`[step, rank, ...]`, and how many sequences reach each step."""
    parts, (order, lengths) = Segments(offsets, x.shape[0]), unstack(table, num=2)
    prim.require_equal(parts.count, order.numel, "the rank table is for another number of sequences")
    reaches = positions(parts.longest, 0, 2, DType.i64) < lengths
    return prim.take(parts.padded(x), order, axis=1), sum(reaches, [1])


@composite
def array_to_lod_tensor(steps: Value, table: Value) -> tuple[Value, Value]:
    """The sequences in `steps[step, rank, ...]`, back in their own order, and their offsets."""
    order, lengths = unstack(table, num=2)
    ranks = prim.sort_order(order, axis=0, count=order.numel)
    parts = Segments.of_lengths(prim.take(lengths, ranks, axis=0))
    rows = prim.reshape(steps, shape=(steps.shape[0] * steps.shape[1], *steps.shape[2:]))
    return prim.take(rows, parts.steps() * steps.shape[1] + parts.spread(ranks), axis=0), parts.offsets


@composite
def reorder_lod_tensor_by_rank(x: Value, table: Value, offsets: Value | None = None) -> tuple[Value, ...]:
    """The rows of `x` in the table's order; or with `offsets` its sequences, and their new offsets."""
    order = unstack(table, num=2)[0]
    if offsets is None:
        return (prim.take(x, order, axis=0),)
    parts = Segments(offsets, x.shape[0])
    return runs_of(x, prim.take(parts.starts, order, axis=0), prim.take(parts.lengths, order, axis=0))


@composite
def shrink_rnn_memory(x: Value, table: Value, step: Value, offsets: Value | None = None) -> tuple[Value, ...]:
    """The rows of `x` that belong to sequences which reach `step`; or with `offsets` its sequences, and theirs."""
    count = sum(prim.convert(flat(step), DType.i64) < unstack(table, num=2)[1])
    rows = as_size(count if offsets is None else prim.take(offsets, count, axis=0))
    prim.require_at_least(x.shape[0], rows, f"{x.type} has too few rows for the sequences that go on")
    kept = prim.slice(x, axis=0, start=0, size=rows)
    return (kept,) if offsets is None else (kept, prim.slice(offsets, axis=0, start=0, size=as_size(count) + 1))
