"""Finds the optimiser's part of a training step."""

from ...ir import prim
from ...ir.builtin import SET_PARAMETER
from ...ir.core import Block, Op, leaves
from ...ir.opdef import Family
from ...ir.sizes import Expr

_LIGHT = (Family.SOURCE, Family.POINTWISE, Family.VIEW)


def update_ops(block: Block) -> list[Op]:
    """The small work that only leads to new values of parameters. Each parameter has its own, so it is batched."""
    if not any(op.definition is SET_PARAMETER for op in block):
        return []
    found: dict[Op, None] = {}
    for op in reversed(list(block)):
        is_light = op.definition.family in _LIGHT or _reduces_rows(op)
        # A gradient is best transposed by the kernel that makes it.
        if is_light and op.definition not in (prim.constant, prim.transpose) and _is_static(op):
            users = [user for user in op.result.users if user is not block.terminator]
            if users and all(user in found or user.definition is SET_PARAMETER for user in users):
                found[op] = None
    return list(reversed(found))


def _reduces_rows(op: Op) -> bool:
    """Whether it is a reduction of a whole tensor, or the first half of a split one."""
    if op.definition.family is not Family.REDUCE:
        return False
    return op.result.numel == 1 or all(_reduces_rows(user) for user in op.result.users)


def _is_static(op: Op) -> bool:
    items = leaves((*op.arguments.values(), *(operand.shape for operand in op.operands)))
    return not any(isinstance(item, Expr) for item in items)
