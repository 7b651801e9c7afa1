"""Choosing the largest elements of a vector without sorting it, and adding up sparse vectors.

Magnitudes are compared by their bits, so NaN is the largest. A GPU finds them a byte at a time: `radix_counts` four
times, `tie_counts`, a cumulative sum and `compact` together are `largest`.
"""

from collections.abc import Sequence

from ..core import Value
from ..errors import IrtoolError
from ..opdef import Family, primitive
from ..sizes import ceildiv
from ..types import DType, TensorType
from .pointwise import bitcast
from .requirements import static

RADIX_BINS, RADIX_PASSES, SELECTION_BLOCK = 256, 4, 4096


def magnitude_bits(x: Value) -> Value:
    return bitcast(x, dtype=DType.i32) & 0x7FFFFFFF


def _check(x: Value, counts: Sequence[Value], k: int, passes: Sequence[int]) -> None:
    if x.dtype is not DType.f32 or x.rank != 1 or not 0 < k <= static(x.numel, "the length of a vector to select from"):
        raise IrtoolError(f"cannot select {k} elements of {x.type}")
    if len(counts) not in passes or any(each.type != TensorType(DType.i32, (RADIX_BINS,)) for each in counts):
        raise IrtoolError(f"{[each.type for each in counts]} are not the counts of the earlier bytes")


@primitive(Family.OPAQUE)
def largest(x: Value, *, k: int) -> TensorType:
    """The positions of the `k` largest magnitudes, ascending. Of equal ones, the first are taken."""
    _check(x, (), k, [0])
    return TensorType(DType.i32, (k,))


@primitive(Family.SELECTION)
def radix_counts(x: Value, counts: Sequence[Value], *, k: int) -> TensorType:
    """A histogram of the next byte, over the magnitudes that agree with the k-th largest in the bytes so far."""
    _check(x, counts, k, range(RADIX_PASSES))
    return TensorType(DType.i32, (RADIX_BINS,))


@primitive(Family.SELECTION)
def tie_counts(x: Value, counts: Sequence[Value], *, k: int) -> TensorType:
    """For each block, how many magnitudes exceed the k-th largest; and in a second row, how many equal it."""
    _check(x, counts, k, [RADIX_PASSES])
    return TensorType(DType.i32, (2, ceildiv(x.numel, SELECTION_BLOCK)))


@primitive(Family.SELECTION)
def compact(x: Value, counts: Sequence[Value], totals: Value, *, k: int) -> TensorType:
    """What `largest` gives, from the running totals of `tie_counts`."""
    _check(x, counts, k, [RADIX_PASSES])
    if totals.type != TensorType(DType.i32, (2, ceildiv(x.numel, SELECTION_BLOCK))):
        raise IrtoolError(f"{totals.type} are not the totals of the blocks of {x.type}")
    return TensorType(DType.i32, (k,))


@primitive(Family.SELECTION)
def sum_sparse(encoded: Value, *, size: int) -> TensorType:
    """Add up sparse vectors, row by row. A row is the bits of k ascending int32 positions, and then k values."""
    rows, width = (static(each, "the shape of an encoding") for each in encoded.shape)
    if encoded.dtype is not DType.f32 or width % 2 or min(rows, width, size) < 1:
        raise IrtoolError(f"{encoded.type} does not encode sparse vectors of {size} elements")
    return TensorType(DType.f32, (size,))
