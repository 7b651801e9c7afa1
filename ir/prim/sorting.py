"""Sorting, which gives only positions, so that the values follow by a lookup that fuses and differentiates."""

from ..core import Value
from ..lazy import np
from ..opdef import Family, computes, primitive
from ..sizes import Size
from ..types import Array, DType, TensorType
from .requirements import check_axis, require_at_least
from .views import with_size


@primitive(Family.OPAQUE)
def sort_order(x: Value, *, axis: int, count: Size, descending: bool = False) -> TensorType:
    """Where the first `count` elements of the sorted axis come from. Ties keep their order, and NaN is the largest."""
    check_axis(axis, x.rank)
    for larger, smaller in (x.shape[axis], count), (count, 0):
        require_at_least(larger, smaller, f"cannot take {count} elements along axis {axis} of {x.type}")
    return TensorType(DType.i64, with_size(x.shape, axis, count))


@computes(sort_order)
def _sort_order(x: Array, axis: int, count: int, descending: bool) -> Array:
    if descending:
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    return np.asarray(order.take(range(count), axis))
