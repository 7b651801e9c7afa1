"""Ops that make tensors from numbers and shapes."""

from collections.abc import Sequence

from .. import prim, sizes
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ..prim import Int, Ints
from ..sizes import Shape
from ..types import INTEGERS, DType, Scalar
from ._common import check_rank, positions, scalar
from ._rounding import rounded_once


def _filled(shape: Shape, value: Value | Scalar, dtype: DType) -> Value:
    for size in shape:
        prim.require_at_least(size, 0, f"{list(shape)} is not a valid shape")
    value = scalar(value, dtype)
    return (
        prim.broadcast(value, shape=shape) if isinstance(value, Value) else prim.full(value, shape=shape, dtype=dtype)
    )


@composite
def full(shape: Ints, value: Value | Scalar, *, dtype: DType = DType.f32) -> Value:
    """A tensor with one value throughout."""
    return _filled(prim.sizes_of(shape), value, dtype)


@composite
def full_like(x: Value, value: Value | Scalar, *, dtype: DType | None = None) -> Value:
    """A tensor of the shape of `x`, and by default of its dtype, with one value throughout."""
    return _filled(x.shape, value, dtype or x.dtype)


@composite
def full_batch_size_like(
    input: Value, *, shape: Sequence[int], dtype: DType, value: Scalar, input_dim_idx: int = 0, output_dim_idx: int = 0
) -> Value:
    """Like `full`, but one size is copied from an axis of `input`."""
    batch = input.shape[prim.axis_of(input_dim_idx, input.rank)]
    return _filled(prim.with_size(shape, prim.axis_of(output_dim_idx, len(shape)), batch), value, dtype)


@composite
def assign_value(*, shape: Sequence[int], dtype: DType, values: Sequence[Scalar]) -> Value:
    """A constant, from its elements in row-major order."""
    return prim.constant(values, shape=shape, dtype=dtype)


@composite
def shape(input: Value) -> Value:
    """The sizes of `input`, as a vector of int32."""
    return prim.constant(input.shape, shape=(input.rank,), dtype=DType.i32)


@composite
def numel(x: Value) -> Value:
    """The number of elements, as a 0-D int64."""
    return prim.full(x.numel, shape=(), dtype=DType.i64)


@rounded_once
@composite
def arange(start: Value, end: Value, step: Value) -> Value:
    """The numbers from `start` in steps of `step`, up to but without `end`."""
    start, end, step = (prim.convert(prim.reshape(each, shape=()), start.dtype) for each in (start, end, step))
    if step.contents == (0,):
        raise IrtoolError("the step of a range is zero")
    if start.dtype in INTEGERS:
        count = -((prim.size_of(start) - prim.size_of(end)) // prim.size_of(step))
    else:
        count = prim.size_of(prim.cast(prim.ceil((end - start) / step), dtype=DType.i64))
    return positions(sizes.maximum(count, 0), 0, 1, start.dtype) * step + start


@composite
def linspace(start: Value, stop: Value, number: Int, *, dtype: DType = DType.f32) -> Value:
    """The second half is counted back from `stop`, so that both ends are exact."""
    count = prim.size_of(number)
    prim.require_at_least(count, 1, f"cannot make {count} evenly spaced numbers")
    start, stop = (prim.convert(prim.convert(prim.reshape(x, shape=()), dtype), DType.f64) for x in (start, stop))
    step, index = (stop - start) / sizes.maximum(count - 1, 1), positions(count, 0, 1, DType.f64)
    first_half = index < sizes.maximum(count // 2, 1)
    return prim.convert(prim.where(first_half, start + step * index, stop - step * (count - 1 - index)), dtype)


@composite
def eye(num_rows: Int, num_columns: Int = -1, *, dtype: DType = DType.f32) -> Value:
    """A matrix with ones on its diagonal. It is square if `num_columns` is -1."""
    rows, columns = prim.size_of(num_rows), prim.size_of(num_columns)
    diagonal = prim.eq(positions(rows, 0, 2), positions(rows if columns == -1 else columns, 1, 2))
    return prim.convert(diagonal, dtype)


@composite
def logspace(start: Value, stop: Value, num: Int, base: Value, *, dtype: DType = DType.f32) -> Value:
    """`base` to the power of each number of a `linspace`."""
    start, stop, base = (prim.convert(prim.convert(each, dtype), DType.f64) for each in (start, stop, base))
    powers = prim.pow(prim.reshape(base, shape=()), linspace(start, stop, num, dtype=DType.f64))
    return prim.convert(powers, dtype)


@composite
def add_position_encoding(x: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    """Add sines to the first half of the features of `[N, T, C]`, and cosines to the second."""
    check_rank(x, 3)
    half = x.shape[2] // 2
    prim.require_equal(x.shape[2], 2 * half, f"{x.type} has an odd number of features")
    feature = positions(x.shape[2], 2, 3)
    # With one frequency, it is the lowest.
    share = prim.cast(feature % half + sizes.maximum(2 - half, 0), dtype=DType.f64) / sizes.maximum(half - 1, 1)
    angle = positions(x.shape[1], 1, 3, DType.f64) / prim.pow(10000.0, share)
    return x * alpha + prim.convert(prim.where(feature < half, prim.sin(angle), prim.cos(angle)), x.dtype) * beta
