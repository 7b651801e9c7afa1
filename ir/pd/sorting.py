"""Ops that order elements. A sort finds only positions, so the values come from a lookup that fuses."""

from collections.abc import Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite, opaque
from ..prim import Int, Ints
from ..sizes import Size, product
from ..types import DType, TensorType
from ._common import check_choice, positions
from ._places import flattened
from .elementwise import divide
from .indexing import take_along_axis
from .reduction import argmax


@opaque
def unstable_order(x: Value, *, axis: int, count: Size, descending: bool, method: str) -> TensorType:
    """Like `prim.sort_order`, but with equal elements as the Paddle kernel that `method` names leaves them."""
    check_choice("method", method, "argsort", "mode", "topk", "unsorted topk")
    type: TensorType = prim.sort_order.function(x, axis=axis, count=count)
    return type


@composite
def topk(x: Value, k: Int = 1, *, axis: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Value, Value]:
    """The values and their indices. The single largest is found on the device, and is the first of its equals."""
    axis, count = prim.axis_of(axis, x.rank), prim.size_of(k)
    if not x.rank:
        return x, prim.full(0, shape=(), dtype=DType.i64)
    if count == 1 and largest:
        order = argmax(x, axis, keepdims=True)
    else:
        order = unstable_order(
            x, axis=axis, count=count, descending=largest, method="topk" if sorted else "unsorted topk"
        )
    return take_along_axis(x, order, axis=axis), order


@composite
def argsort(x: Value, *, axis: int = -1, descending: bool = False, stable: bool = False) -> tuple[Value, Value]:
    """The sorted values and their indices. Unless it is `stable`, equal elements stand as Paddle's sort leaves them."""
    if not x.rank:
        return topk(x)
    axis = prim.axis_of(axis, x.rank)
    if stable:
        order = prim.sort_order(x, axis=axis, count=x.shape[axis], descending=descending)
    else:
        order = unstable_order(x, axis=axis, count=x.shape[axis], descending=descending, method="argsort")
    return take_along_axis(x, order, axis=axis), order


def _picked(x: Value, order: Value, axis: int, keepdim: bool) -> tuple[Value, Value]:
    shape = [size for each, size in enumerate(order.shape) if keepdim or each != axis]
    return prim.reshape(take_along_axis(x, order, axis=axis), shape=shape), prim.reshape(order, shape=shape)


@composite
def kthvalue(x: Value, *, k: int = 1, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    """The element that comes `k`-th from the smallest, counting from 1, and its index."""
    if not x.rank:
        return topk(x)
    axis = prim.axis_of(axis, x.rank)
    order = unstable_order(x, axis=axis, count=k, descending=False, method="topk")
    return _picked(x, prim.slice(order, axis=axis, start=k - 1, size=1), axis, keepdim)


@composite
def mode(x: Value, *, axis: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    """The smallest of the most frequent values, and the last place where it stands."""
    if not x.rank:
        return topk(x)
    axis = prim.axis_of(axis, x.rank)
    order = unstable_order(x, axis=axis, count=x.shape[axis], descending=False, method="mode")
    ordered = take_along_axis(x, order, axis=axis)
    place = positions(x.shape[axis], axis, x.rank, DType.i64)
    before = prim.slice(prim.pad(ordered, axis=axis, before=1, after=0), axis=axis, start=0, size=x.shape[axis])
    run_start, _ = cummax(prim.where(prim.ne(ordered, before), place, 0), axis=axis)
    run_end = argmax(place - run_start, axis, keepdims=True)
    return _picked(x, take_along_axis(order, run_end, axis=axis), axis, keepdim)


def _as_rows(x: Value, axis: Ints, keepdim: bool) -> tuple[Value, list[Size]]:
    """A row for each result of a reduction, and the shape that those results take."""
    axes = sorted(set(prim.axes_of(axis, x.rank)) or range(x.rank))[: x.rank]
    kept = [each for each in range(x.rank) if each not in axes]
    matrix = [product(x.shape[each] for each in group) for group in (kept, axes)]
    shape = [size if each in kept else 1 for each, size in enumerate(x.shape) if keepdim or each in kept]
    return prim.reshape(prim.transpose(x, perm=kept + axes), shape=matrix), shape


def _middle_places(order: Value, count: Value) -> tuple[Value, Value]:
    """Where the two middle ones of the first `count` elements stand. They are one if that is odd."""
    low, high = (take_along_axis(order, prim.maximum(each, 0) // 2, axis=1) for each in (count - 1, count))
    return low, high


def _middle(rows: Value, low: Value, high: Value, mode: str) -> Value:
    check_choice("mode", mode, "avg", "min")
    smaller = take_along_axis(rows, low, axis=1)
    if mode == "min":
        return smaller
    halfway = divide(smaller + take_along_axis(rows, high, axis=1), prim.full(2, shape=(), dtype=rows.dtype))
    return prim.where(prim.eq(low, high), smaller, halfway)


def _places(low: Value, high: Value, shape: list[Size], mode: str) -> Value:
    if mode == "min":
        return prim.reshape(low, shape=shape)
    return prim.reshape(prim.concat([low, high], axis=1), shape=(*shape, 2))


def _count_of_numbers(rows: Value) -> Value:
    return prim.reduce_sum(prim.cast(prim.eq(rows, rows), dtype=DType.i64), axes=(1,))


@composite
def median(x: Value, *, axis: Sequence[int] = (), keepdim: bool = True, mode: str = "avg") -> tuple[Value, Value]:
    """The middle element and its place. Of two in the middle, `mode` takes the mean and both places, or the smaller.

    Where there is a NaN, the first one is the result.
    """
    rows, shape = _as_rows(x, axis, keepdim)
    length = rows.shape[1]
    prim.require_at_least(length, 1, "an empty axis has no median")
    order = unstable_order(rows, axis=1, count=length // 2 + 1, descending=False, method="topk")
    count = prim.full(length, shape=(rows.shape[0], 1), dtype=DType.i64)
    has_nan = _count_of_numbers(rows) < count
    first_nan = argmax(prim.cast(prim.ne(rows, rows), dtype=DType.i32), 1, keepdims=True)
    low, high = (prim.where(has_nan, first_nan, place) for place in _middle_places(order, count))
    return prim.reshape(_middle(rows, low, high, mode), shape=shape), _places(low, high, shape, mode)


@composite
def nanmedian(x: Value, *, axis: Ints = (), keepdim: bool = True, mode: str = "avg") -> Value:
    """The middle of the elements that are not NaN. Of two in the middle, `mode` takes the mean or the smaller."""
    rows, shape = _as_rows(x, axis, keepdim)
    low, high = _middle_places(argsort(rows)[1], _count_of_numbers(rows))
    return prim.reshape(_middle(rows, low, high, mode), shape=shape)


def nanmedian_places(x: Value, axis: Ints, keepdim: bool, mode: str) -> Value:
    """Where the elements of `nanmedian` stand, as `median` gives that, or -1 where all are NaN."""
    rows, shape = _as_rows(x, axis, keepdim)
    count = _count_of_numbers(rows)
    order = unstable_order(rows, axis=1, count=rows.shape[1], descending=False, method="topk")
    low, high = (prim.where(count > 0, place, -1) for place in _middle_places(order, count))
    return _places(low, high, shape, mode)


@composite
def cummax(x: Value, *, axis: int = -1, dtype: DType = DType.i64) -> tuple[Value, Value]:
    """The largest element so far and its index. The last of equal ones wins, and so does NaN."""
    return _running(x, axis, dtype, largest=True)


@composite
def cummin(x: Value, *, axis: int = -1, dtype: DType = DType.i64) -> tuple[Value, Value]:
    """The running minimum, and where each stands."""
    return _running(x, axis, dtype, largest=False)


def _running(x: Value, axis: int, dtype: DType, largest: bool) -> tuple[Value, Value]:
    rows = x if x.rank else flattened(x)
    axis = prim.axis_of(axis, x.rank)
    order = running_extreme_places(rows, axis=axis, largest=largest)
    values = take_along_axis(rows, order, axis=axis)
    return prim.reshape(values, shape=x.shape), prim.reshape(prim.convert(order, dtype), shape=x.shape)


@opaque
def running_extreme_places(x: Value, *, axis: int, largest: bool) -> TensorType:
    """Where the largest or the smallest element so far stands."""
    return TensorType(DType.i64, x.shape)


@opaque
def searchsorted(sorted_sequence: Value, values: Value, *, out_int32: bool = False, right: bool = False) -> TensorType:
    """The sequence is one vector, or has a row for each row of `values`."""
    complaint = f"cannot look for {values.type} in {sorted_sequence.type}"
    if sorted_sequence.rank != 1:
        if not sorted_sequence.rank or sorted_sequence.rank != values.rank:
            raise IrtoolError(complaint)
        for a, b in zip(sorted_sequence.shape[:-1], values.shape):
            prim.require_equal(a, b, complaint)
    return TensorType(DType.i32 if out_int32 else DType.i64, values.shape)
