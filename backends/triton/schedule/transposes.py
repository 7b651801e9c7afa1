"""Finds the right sides of products that are better transposed once, in memory, than by every program.

wgmma reads a float32 right side only with its depth contiguous. Turning a tile on its way into shared memory makes
most of the stores conflict. A weight is laid out ahead of time, so this concerns inputs, activations and variables.
"""

from ....ir import prim
from ....ir.core import Op, Value
from ....ir.program import Program
from ..options import Options
from ..target import Target
from .costs import fastest_unit, gains_by_transposing
from .products import product_extents
from .sizing import SizeFacts


def costly_transposes(program: Program, facts: SizeFacts, target: Target, options: Options) -> list[Op]:
    found = []
    for op in program.body.walk():
        transpose = _transpose_of_depth(op["y"]) if op.definition is prim.matmul else None
        if transpose is not None:
            unit = fastest_unit(op.result.dtype, options)
            if gains_by_transposing(target, unit, *map(facts.typical, product_extents(op, facts))):
                found.append(transpose)
    return found


def _transpose_of_depth(operand: Value) -> Op | None:
    view = operand.made_by(prim.transpose, prim.reshape, prim.broadcast)
    if view is None:
        return None
    if view.definition is prim.transpose and view["perm"][-1] != operand.rank - 1:
        return view
    return _transpose_of_depth(view["x"])
