"""Ops that select elements by position, by index tensors or by a condition."""

from collections.abc import Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..lazy import np
from ..opdef import composite, computes, fresh_size, opaque
from ..prim import Int, Ints
from ..sizes import Shape, Size, product
from ..types import Array, DType, TensorType
from ._common import check_rank, positions
from ._slicing import from_front, read_span


def _slice_axis(x: Value, axis: int, start: Size, end: Size, step: Size, single: bool) -> Value:
    extent = x.shape[axis]
    if single:
        complaint = f"[{start}:{end}] is not one element of an axis of size {extent}"
        first = from_front(start, extent)
        if isinstance(start, int) and isinstance(end, int) and isinstance(extent, int) and (start, end) != (-1, 0):
            prim.require_equal(read_span(extent, start, end, step).count, 1, complaint)
        prim.require_at_least(first, 0, complaint)
        prim.require_at_least(extent - 1, first, complaint)
        return prim.slice(x, axis=axis, start=first, size=1)
    span = read_span(extent, start, end, step)
    if isinstance(step, int):
        return prim.slice(x, axis=axis, start=span.first, size=span.count, step=step)
    return prim.take(x, positions(span.count, 0, 1) * step + span.first, axis=axis, checked=False)


def _sliced(x: Value, axes: Sequence[int], starts: Shape, ends: Shape, steps: Shape, dropped: Sequence[int]) -> Value:
    if not len(axes) == len(starts) == len(ends) == len(steps):
        raise IrtoolError(f"a slice of {len(axes)} axes has {len(starts)} starts and {len(ends)} ends")
    dropped = prim.axes_of(dropped, x.rank)
    for axis, start, end, step in zip(prim.axes_of(axes, x.rank), starts, ends, steps):
        x = _slice_axis(x, axis, start, end, step, axis in dropped)
    return prim.reshape(x, shape=[size for axis, size in enumerate(x.shape) if axis not in dropped]) if dropped else x


@composite
def slice(input: Value, starts: Ints, ends: Ints, *, axes: Sequence[int], decrease_axis: Sequence[int] = ()) -> Value:
    """The axes in `decrease_axis` are indexed by their start and dropped."""
    return _sliced(input, axes, prim.sizes_of(starts), prim.sizes_of(ends), (1,) * len(axes), decrease_axis)


@composite
def strided_slice(
    x: Value, starts: Ints, ends: Ints, strides: Ints, *, axes: Sequence[int], decrease_axis: Sequence[int] = ()
) -> Value:
    return _sliced(x, axes, prim.sizes_of(starts), prim.sizes_of(ends), prim.sizes_of(strides), decrease_axis)


@composite
def gather(x: Value, index: Value, axis: Int = 0) -> Value:
    if index.rank > 1:
        index = prim.reshape(index, shape=index.shape[:1])
    return prim.take(x, index, axis=prim.axis_of(axis, x.rank))


@composite
def index_select(x: Value, index: Value, *, axis: int = 0) -> Value:
    return gather(x, prim.reshape(index, shape=(index.numel,)), axis)


@composite
def embedding(x: Value, weight: Value, *, padding_idx: int = -1) -> Value:
    """Rows of `weight`. The id `padding_idx` gives zeros, whatever that row holds."""
    check_rank(weight, 2)
    if padding_idx == -1:
        return prim.take(weight, x, axis=0)
    is_padding = prim.eq(x, padding_idx)
    rows = prim.take(weight, prim.where(is_padding, 0, x), axis=0)
    return prim.where(prim.reshape(is_padding, shape=(*x.shape, 1)), 0, rows)


def _checked(index: Value, extent: Size) -> Value:
    """The index itself, by way of a lookup that fails if it is outside `extent`."""
    return prim.take(positions(extent, 0, 1, DType.i64), index, axis=0)


@composite
def gather_nd(x: Value, index: Value) -> Value:
    depth = prim.static(index.shape[-1], "the length of an index") if index.rank else x.rank + 1
    if depth > x.rank:
        raise IrtoolError(f"{index.type} cannot index {x.type}")
    flat = prim.full(0, shape=index.shape[:-1], dtype=DType.i64)
    for axis in range(depth):
        part = prim.reshape(prim.slice(index, axis=index.rank - 1, start=axis, size=1), shape=index.shape[:-1])
        flat = flat * x.shape[axis] + _checked(part, x.shape[axis])
    return prim.take(prim.reshape(x, shape=(product(x.shape[:depth]), *x.shape[depth:])), flat, axis=0, checked=False)


@composite
def take_along_axis(arr: Value, indices: Value, *, axis: int) -> Value:
    check_rank(indices, arr.rank)
    axis = prim.axis_of(axis, arr.rank)
    flat = prim.full(0, shape=indices.shape, dtype=DType.i64)
    for each, (extent, size) in enumerate(zip(arr.shape, indices.shape)):
        if each != axis:
            prim.require_at_least(extent, size, f"{indices.type} cannot index {arr.type}")
        flat = flat * extent + (
            _checked(indices, extent) if each == axis else positions(size, each, arr.rank, DType.i64)
        )
    return prim.take(prim.reshape(arr, shape=(arr.numel,)), flat, axis=0, checked=False)


@composite
def index_sample(x: Value, index: Value) -> Value:
    check_rank(x, 2)
    return take_along_axis(x, index, axis=1)


@composite
def one_hot(x: Value, num_classes: Int) -> Value:
    classes = prim.size_of(num_classes)
    prim.require_at_least(classes, 1, f"cannot encode {classes} classes")
    labels = prim.reshape(_checked(x, classes), shape=(*x.shape, 1))
    return prim.cast(prim.eq(labels, positions(classes, 0, 1, DType.i64)), dtype=DType.f32)


def _diagonals(x: Value) -> Value:
    if x.rank < 2:
        raise IrtoolError(f"{x.type} is not a matrix")
    return positions(x.shape[-1], 1, 2) - positions(x.shape[-2], 0, 2)


@composite
def tril(x: Value, *, diagonal: int = 0) -> Value:
    return prim.where(_diagonals(x) <= diagonal, x, 0)


@composite
def triu(x: Value, *, diagonal: int = 0) -> Value:
    return prim.where(_diagonals(x) >= diagonal, x, 0)


@opaque
def nonzero(condition: Value) -> TensorType:
    return TensorType(DType.i64, (fresh_size(), condition.rank))


@computes(nonzero)
def _nonzero(condition: Array) -> Array:
    return np.argwhere(condition)


@composite
def masked_select(x: Value, mask: Value) -> Value:
    shape = prim.broadcast_shapes([x.shape, mask.shape])
    x, mask = (prim.reshape(prim.broadcast(each, shape=shape), shape=(product(shape),)) for each in (x, mask))
    found = nonzero(mask)
    return prim.take(x, prim.reshape(found, shape=found.shape[:1]), axis=0, checked=False)
