"""Communication between ranks. No pass removes, merges or reorders these, since other ranks wait for each.

`groups` lists sets of ranks, of one size, that each communicate among themselves. With none, all ranks are one set.
"""

from collections.abc import Sequence

from ..core import Value
from ..errors import IrtoolError
from ..opdef import Family, OpDef, primitive
from ..types import NUMBERS, TensorType
from .requirements import check_dtype


def _check_groups(groups: Sequence[Sequence[int]]) -> None:
    ranks = [rank for group in groups for rank in group]
    if len(set(ranks)) < len(ranks) or len({len(group) for group in groups}) > 1 or min(ranks, default=0) < 0:
        raise IrtoolError(f"{[list(group) for group in groups]} are not distinct groups of one size")


def _all_reduce(xs: Sequence[Value], *, combine: str = "sum", groups: Sequence[Sequence[int]] = ()) -> list[TensorType]:
    """The "sum", "prod", "max" or "min" over the ranks. The tensors travel as one bucket."""
    _check_groups(groups)
    check_dtype("all_reduce", xs[0].dtype, NUMBERS)
    if combine not in ("sum", "prod", "max", "min") or any(x.dtype is not xs[0].dtype for x in xs):
        raise IrtoolError(f"cannot combine {[x.type for x in xs]} by '{combine}'")
    return [x.type for x in xs]


all_reduce: OpDef[..., tuple[Value, ...]] = OpDef("prim.all_reduce", _all_reduce, Family.COLLECTIVE)


@primitive(Family.COLLECTIVE)
def all_gather(x: Value, *, groups: Sequence[Sequence[int]]) -> TensorType:
    """What each rank of the group has, stacked in the order of the group."""
    _check_groups(groups)
    return TensorType(x.dtype, (len(groups[0]), *x.shape))


@primitive(Family.COLLECTIVE)
def from_root(x: Value, *, root: int = 0, groups: Sequence[Sequence[int]] = ()) -> TensorType:
    """What the rank at the place `root` of the group has."""
    _check_groups(groups)
    if root < 0 or (groups and root >= len(groups[0])):
        raise IrtoolError(f"the group has no rank at the place {root}")
    return x.type
