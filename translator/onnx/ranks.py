"""Finds the outputs whose rank depends on the size of an input. ONNX declares one rank for each."""

from ...ir import pd, sizes
from ...ir.core import Op, Value
from ...ir.errors import IrtoolError
from ...ir.program import Program
from ..writers.parameters import is_literal, with_literals


def check_ranks(program: Program) -> None:
    for op in program.body:
        if op.definition is pd.squeeze and _may_drop_an_axis(op) and _is_handed_out(op.result, program):
            raise IrtoolError(
                f"this cannot be exported to ONNX: the rank of an output depends on which sizes of {op['x'].type} "
                "are 1; give the sizes of the inputs, as with --shape",
                op.where,
            )


def _may_drop_an_axis(squeeze: Op) -> bool:
    x, axes = squeeze["x"], with_literals(pd.squeeze, squeeze.arguments)["axis"]
    named = [x.shape[axis] for axis in axes] if x.rank and is_literal(axes) else []
    unknown = [size for size in named or x.shape if not isinstance(size, int)]
    return any(not sizes.depends_on_data(size) and not sizes.at_least(size, 2) for size in unknown)


def _is_handed_out(x: Value, program: Program) -> bool:
    """Whether it becomes an output through ops that would take any rank. If not, Paddle too needs the one rank."""
    pending = [x]
    while pending:
        users = pending.pop().users
        if program.body.terminator in users:
            return True
        pending += [user.result for user in users if _keeps_any_shape(user)]
    return False


def _keeps_any_shape(op: Op) -> bool:
    is_unary = len(op.operands) == len(op.results) == 1
    return is_unary and op.result.shape == op.operands[0].shape and op.definition not in (pd.reshape, pd.transpose)
