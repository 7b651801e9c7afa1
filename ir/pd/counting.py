"""Ops that find distinct elements or count them."""

from collections.abc import Sequence

from .. import prim, sizes
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite, fresh_size, opaque_tuple
from ..prim import Int
from ..types import FLOATS, DType, TensorType
from ._places import flattened


@composite
def unique(
    x: Value, *, axis: Sequence[int] = (), dtype: DType = DType.i64, is_sorted: bool = False
) -> tuple[Value, Value, Value, Value]:
    """The distinct elements, or slices along an axis; where each first stands; which one each is; and their counts."""
    return _distinct(x, axis, dtype, "sorted" if is_sorted else "first seen")


@composite
def unique_consecutive(x: Value, *, axis: Sequence[int] = (), dtype: DType = DType.i64) -> tuple[Value, Value, Value]:
    """One element of each run of equal ones, the run that each element is in, and the lengths of the runs."""
    values, _, inverse, counts = _distinct(x, axis, dtype, "runs")
    return values, inverse, counts


def _distinct(x: Value, axes: Sequence[int], dtype: DType, grouping: str) -> tuple[Value, Value, Value, Value]:
    x, axis = (x, prim.axis_of(axes[0], x.rank)) if axes and x.rank else (flattened(x), 0)
    first, inverse, counts = (prim.convert(n, dtype) for n in group_rows(prim.move_axis(x, axis, 0), grouping=grouping))
    return prim.take(x, first, axis=axis, checked=False), first, inverse, counts


@opaque_tuple
def group_rows(x: Value, *, grouping: str) -> tuple[TensorType, ...]:
    """For groups of equal rows: the first row of each, the group of each row, and the size of each."""
    groups = TensorType(DType.i64, (fresh_size(),))
    return groups, TensorType(DType.i64, x.shape[:1]), groups


@composite
def bincount(x: Value, weights: Value | None, minlength: Int = 0) -> Value:
    """How often each integer from 0 up occurs in `x`, or the sum of its weights."""
    largest = prim.size_of(prim.reduce_max(prim.pad(x, axis=0, before=1, after=0, value=-1), axes=(0,)))
    length = sizes.maximum(sizes.maximum(largest + 1, prim.size_of(minlength)), 0)
    if weights is None:
        weights = prim.full(1, shape=x.shape, dtype=DType.i64)
    elif weights.dtype not in FLOATS:
        weights = prim.cast(weights, dtype=DType.f64)
    return prim.scatter(prim.full(0, shape=(length,), dtype=weights.dtype), x, weights, axis=0)


@composite
def histogram(
    input: Value, weight: Value | None = None, *, bins: int = 100, min: float = 0, max: float = 0, density: bool = False
) -> Value:
    """Where `min` equals `max`, the range is that of the data. With a `weight` or as a `density` it is float32."""
    if bins < 1 or min > max:
        raise IrtoolError(f"cannot divide [{min}, {max}] into {bins} bins")
    x = flattened(input)
    if min == max:
        low, high = prim.reduce_min(x, axes=(0,)), prim.reduce_max(x, axes=(0,))
        margin = prim.cast(prim.eq(low, high), dtype=x.dtype)
        low, high = low - margin, high + margin
    else:
        low, high = (prim.full(x.dtype.convert(end), shape=(), dtype=x.dtype) for end in (min, max))
    inside = (x >= low) & (x <= high)
    scaled = prim.where(inside, x - low, 0) * bins
    slot = prim.convert(scaled / (high - low) if x.dtype in FLOATS else scaled // (high - low), DType.i64)
    if weight is None:
        shares = prim.cast(inside, dtype=DType.f32 if density else DType.i64)
    else:
        shares = prim.where(inside, prim.convert(flattened(weight), DType.f32), 0)
    zeros = prim.full(0, shape=(bins,), dtype=shares.dtype)
    totals = prim.scatter(zeros, prim.minimum(slot, bins - 1), shares, axis=0)
    if not density:
        return totals
    return totals * (bins / prim.convert(high - low, DType.f32) / prim.reduce_sum(totals, axes=(0,)))


@composite
def accuracy(x: Value, indices: Value, label: Value) -> tuple[Value, Value, Value]:
    """The share of rows whose label is among their `indices`, their number, and the number of all rows."""
    rows = indices.shape[0]
    hits = prim.cast(prim.eq(indices, prim.reshape(label, shape=(rows, 1))), dtype=DType.i32)
    correct = prim.reshape(prim.reduce_sum(prim.maximum(prim.reduce_max(hits, axes=(1,)), 0), axes=(0,)), shape=())
    share = prim.cast(correct, dtype=DType.f32) / sizes.maximum(rows, 1)
    return share, correct, prim.full(rows, shape=(), dtype=DType.i32)
