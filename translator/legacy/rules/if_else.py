"""Paddle 1's IfElse, whose two blocks each see only their own rows. Each op is also the backward op of the other."""

from ....ir import pd
from ....ir.core import Value
from ....ir.errors import IrtoolError
from ....ir.internal_ops import without_lod
from ....ir.types import DType
from ..legacy_op import LegacyOp, Outputs, rule
from ..variables import LodTensor, Maybe, Unset
from .sequences import only_lod


def _divided(results: tuple[Value, ...]) -> LodTensor:
    return LodTensor(results[0], results[1:])


@rule("split_lod_tensor")
def split_lod_tensor(op: LegacyOp) -> Outputs:
    op.expect("level", 0, "IfElse divides only the outermost sequences")
    x, offsets = (op["X"], only_lod(op, "X")) if op.tensor("X").levels else (without_lod(op["X"]), None)
    masks = {"OutTrue": op["Mask"], "OutFalse": pd.logical_not(op["Mask"])}
    return {slot: _divided(pd.split_lod_tensor(x, mask, offsets)) for slot, mask in masks.items()}


def _result_of_branch(op: LegacyOp, slot: str) -> LodTensor | None:
    """A block that was given no rows did not run. Its stand-in is then never chosen."""
    content = op.scope.content(op.name(slot))
    if isinstance(content, Maybe) and isinstance(content.content, LodTensor):
        return content.content
    return None if isinstance(content, Unset) else op.tensor(slot)


def _without_rows(like: LodTensor) -> LodTensor:
    no_offsets = tuple(pd.full((1,), 0, dtype=DType.i64) for _ in like.levels)
    return LodTensor(pd.slice(like.data, [0], [0], axes=[0]), no_offsets)


@rule("merge_lod_tensor", "merge_lod_tensor_infer")
def merge_lod_tensor(op: LegacyOp) -> Outputs:
    op.expect("level", 0, "IfElse merges only the outermost sequences")
    op.ignore("X")  # it only gives the levels above `level`
    then, otherwise = _result_of_branch(op, "InTrue"), _result_of_branch(op, "InFalse")
    known = then or otherwise or op.tensor("InTrue")  # which says why it has no value
    then, otherwise = then or _without_rows(known), otherwise or _without_rows(known)
    if len(then.levels) != len(otherwise.levels) or len(then.levels) > 1:
        raise IrtoolError("the results of the two branches must both have one level of LoD, or none")
    return {
        "Out": _divided(pd.merge_lod_tensor(then.data, otherwise.data, op["Mask"], *then.levels, *otherwise.levels))
    }
