"""The reverse of `take`."""

from ..core import Value
from ..errors import IrtoolError
from ..opdef import Family, primitive
from ..types import INTEGERS, TensorType
from .requirements import check_axis, check_dtype, require_equal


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
