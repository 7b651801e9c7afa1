"""Lays weights out as the kernels read them."""

import functools
from collections.abc import Callable

from ....ir import prim
from ....ir.builtin import PARAMETER, parameter
from ....ir.lazy import np
from ....ir.program import Program
from ....ir.types import Array, TensorType
from ....passes.manager import register_pass
from ....passes.optimise.folding import constant_values, fresh_names
from ....passes.rewrite import erase_unused


@register_pass("lay-out-weights")
def lay_out_weights(program: Program) -> None:
    """Store each depthwise filter with its channels last, so that one tap's weights are neighbours."""
    constants, names = constant_values(program), fresh_names(program)
    for op in [op for op in program.body if op.definition is prim.conv]:
        weight = op["weight"]
        if op["groups"] > 1 and weight.shape[-1] == 1 and weight in constants and weight.made_by(PARAMETER):
            load = program.weights.loader(weight.op["name"], weight.type)
            program.weights.provide(name := next(names), functools.partial(_channels_last, load))
            with program.builder(before=op):
                stored = parameter(name, TensorType(weight.dtype, (*weight.shape[1:], weight.shape[0])))
                op.set_arguments(op.arguments | {"weight": prim.move_axis(stored, -1, 0)})
            erase_unused([weight.op])


def _channels_last(load: Callable[[], Array]) -> Array:
    return np.moveaxis(load(), 0, -1)
