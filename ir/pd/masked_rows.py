"""Paddle 1's IfElse: each row, or each sequence, goes through one of two branches, and the results are interleaved."""

from .. import prim
from ..core import Value
from ..opdef import composite
from ..sizes import Size
from ..types import DType
from ._segments import Segments, count_up, flat, offsets_of, runs_of
from .indexing import nonzero


@composite
def split_lod_tensor(x: Value, mask: Value, offsets: Value | None = None) -> tuple[Value, ...]:
    """The rows that `mask` marks. With `offsets` it marks sequences, and the offsets of those follow the rows."""
    mask, sequences = flat(mask), Segments(offsets, x.shape[0]) if offsets else None
    count = sequences.count if sequences else x.shape[0]
    prim.require_equal(mask.numel, count, f"a mask of {mask.numel} elements cannot choose among {count}")
    chosen = flat(nonzero(mask))
    if sequences is None:
        return (prim.take(x, chosen, axis=0),)
    return runs_of(x, prim.take(sequences.starts, chosen, axis=0), prim.take(sequences.lengths, chosen, axis=0))


@composite
def merge_lod_tensor(
    if_true: Value, if_false: Value, mask: Value, true_offsets: Value | None = None, false_offsets: Value | None = None
) -> tuple[Value, ...]:
    """Each place takes the next row of the tensor that `mask` names there. With offsets it takes the next sequence."""
    mask, rows = flat(mask), prim.concat([if_true, if_false], axis=0)
    if true_offsets is None or false_offsets is None:
        return (prim.take(rows, _sources(mask, if_true.shape[0], if_false.shape[0]), axis=0),)
    first, second = Segments(true_offsets, if_true.shape[0]), Segments(false_offsets, if_false.shape[0])
    sources = _sources(mask, first.count, second.count)
    starts = prim.concat([first.starts, second.starts + if_true.shape[0]], axis=0)
    lengths = prim.concat([first.lengths, second.lengths], axis=0)
    return runs_of(rows, prim.take(starts, sources, axis=0), prim.take(lengths, sources, axis=0))


def _sources(mask: Value, trues: Size, falses: Size) -> Value:
    """Places in the true ones followed by the false ones. A place that is lacking is outside both, and so an error."""
    so_far = offsets_of(prim.cast(mask, dtype=DType.i64))
    earlier_trues = prim.slice(so_far, axis=0, start=0, size=mask.numel)
    among_trues = prim.where(earlier_trues < trues, earlier_trues, trues + falses)
    return prim.where(mask, among_trues, count_up(mask.numel) - earlier_trues + trues)
