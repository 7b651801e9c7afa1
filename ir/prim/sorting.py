"""Sorting, which gives only positions, so that the values follow by a lookup that fuses and differentiates."""

from ..core import Value
from ..opdef import Family, primitive
from ..sizes import Size
from ..types import DType, TensorType
from .requirements import check_axis, require_at_least
from .views import with_size


@primitive(Family.OPAQUE)
def sort_order(x: Value, *, axis: int, count: Size, descending: bool = False) -> TensorType:
    """Where the first `count` elements of the sorted axis come from. Ties keep their order, and NaN is the largest."""
    check_axis(axis, x.rank)
    for larger, smaller in (x.shape[axis], count), (count, 0):
        require_at_least(larger, smaller, f"cannot take {count} elements along axis {axis} of {x.type}")
    return TensorType(DType.i64, with_size(x.shape, axis, count))
