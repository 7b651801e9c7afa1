"""Primitives that write some elements of a tensor, as `take` reads some."""

from .. import sizes
from ..core import Value
from ..errors import IrtoolError
from ..opdef import Family, primitive
from ..sizes import Size
from ..types import INTEGERS, DType, TensorType
from .requirements import check_axis, check_dtype, check_shape, require_at_least, require_equal
from .sources import iota
from .views import reshape


@primitive(Family.OPAQUE)
def scatter(x: Value, index: Value, updates: Value, *, axis: int, combine: str = "add") -> TensorType:
    """A copy of `x` with `updates`, shaped like `take(x, index)`, put where that reads.

    `combine` is "add", "mul" or "set". Where an index repeats under "set", its last update wins.
    """
    check_axis(axis, x.rank)
    check_dtype("an index", index.dtype, INTEGERS)
    taken = (*x.shape[:axis], *index.shape, *x.shape[axis + 1 :])
    complaint = f"cannot scatter {updates.type} by {index.type} along axis {axis} of {x.type}"
    if updates.dtype is not x.dtype or updates.rank != len(taken) or combine not in ("add", "mul", "set"):
        raise IrtoolError(complaint)
    for wanted, size in zip(taken, updates.shape):
        require_equal(wanted, size, complaint)
    return x.type


def _scattered(index: Value, updates: Value, axis: int, size: Size, dtypes: set[DType]) -> TensorType:
    check_dtype("an index", index.dtype, INTEGERS)
    check_dtype("a scatter", updates.dtype, frozenset(dtypes))
    check_axis(axis, updates.rank - index.rank + 1)
    for wanted, given in zip(index.shape, updates.shape[axis:]):
        require_equal(wanted, given, f"cannot scatter {updates.type} by {index.type} along axis {axis}")
    return TensorType(updates.dtype, check_shape((*updates.shape[:axis], size, *updates.shape[axis + index.rank :])))


@primitive(Family.SCATTER)
def scatter_sum(index: Value, updates: Value, *, axis: int, size: Size) -> TensorType:
    """`scatter` onto zeros whose `axis` has this `size`. A GPU adds in no fixed order."""
    return _scattered(index, updates, axis, size, {DType.i32, DType.i64, DType.f32, DType.f64})


@primitive(Family.SCATTER)
def scatter_max(index: Value, updates: Value, *, axis: int, size: Size) -> TensorType:
    """Like `scatter_sum`, with the largest of zero and the updates."""
    return _scattered(index, updates, axis, size, {DType.i32})


@primitive(Family.OPAQUE)
def put_row(x: Value, row: Value, *, index: Size) -> TensorType:
    """`x` with `row` in place of the one at `index`, or after the last if that is `len(x)`.

    Where nothing else needs `x`, a backend writes only the row.
    """
    complaint = f"cannot put {row.type} in {x.type} at {index}"
    if row.dtype is not x.dtype or row.rank + 1 != x.rank:
        raise IrtoolError(complaint)
    for wanted, size in zip(x.shape[1:], row.shape):
        require_equal(wanted, size, complaint)
    require_at_least(index, 0, complaint)
    require_at_least(x.shape[0], index, complaint)
    return TensorType(x.dtype, (sizes.maximum(x.shape[0], index + 1), *x.shape[1:]))


def last_updates(index: Value, size: Size) -> tuple[Value, Value]:
    """Each index's place, counted from 1; and for each position in `range(size)` the last place that has it, or 0."""
    order = reshape(iota(shape=(index.numel,), axis=0, dtype=DType.i32) + 1, shape=index.shape)
    return order, scatter_max(index, order, axis=0, size=size)
