"""Folds a per-channel scale and shift, which is what batch norm is at inference, into the weight before it."""

from ...ir import prim
from ...ir.core import Op, Value
from ...ir.opdef import current_builder
from ...ir.program import Program
from ..manager import register_pass
from ..rewrite import op_pattern, rewrite
from .folding import constant_values


@register_pass("fold-batch-norm")
def fold_batch_norm(program: Program) -> None:
    """Rewrite `(conv(x, w) + b) * s + t` as `conv(x, w * s) + (b * s + t)`, and likewise for matmul.

    It looks for channels on the last axis, so it follows channels-last. fold-constants then computes the weights.
    """
    constants = constant_values(program)

    def known(value: Value) -> Value:
        constants.add(value)
        return value

    def per_channel(op: Op) -> Value | None:
        x, y = op["x"], op["y"]
        fits = isinstance(x, Value) and y in constants and x.type == op.result.type and len(x.users) == 1
        return y if fits and x.rank and y.shape[-1:] == (y.numel,) and y.numel in (1, x.shape[-1]) else None

    def weighted(value: Value) -> Op | None:
        op = value.made_by(prim.conv, prim.matmul)
        foldable = op and op.operands[1] in constants and (op.definition is prim.conv or op.operands[1].rank == 2)
        return op if foldable else None

    def biased(value: Value) -> Op | None:
        op = value.made_by(prim.add)
        return op if op and per_channel(op) and weighted(op["x"]) else None

    @op_pattern(prim.mul)
    def scale_weight(op: Op) -> Value | None:
        if (scale := per_channel(op)) is None:
            return None
        bias = biased(op["x"])
        if not (inner := weighted(bias["x"] if bias else op["x"])):
            return None
        builder, name = current_builder(), inner.definition.parameters[1]
        builder.location = inner.location
        weight = known(inner[name] * prim.along(scale, 0, inner[name].rank))
        result: Value = builder.apply(inner.definition, inner.arguments | {name: weight})
        return result + known(bias["y"] * scale) if bias else result

    @op_pattern(prim.add)
    def merge_biases(op: Op) -> Value | None:
        inner = biased(op["x"]) if per_channel(op) else None
        return inner.operands[0] + known(inner["y"] + op["y"]) if inner else None

    rewrite(program, [scale_weight, merge_biases])
