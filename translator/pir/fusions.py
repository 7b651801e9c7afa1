"""Puts a copy between two ops that Paddle 3's predictor would fuse wrongly, or that disagree on a layout."""

from typing import Any

from ...ir import pd
from ...ir.core import Op, Value, map_arguments
from ...ir.opdef import OpDef
from ...ir.program import Program
from ...ir.types import DType
from ..writers.measuring import add_typed

CONVOLUTIONS = (pd.conv2d, pd.depthwise_conv2d, pd.conv2d_transpose, pd.conv3d)
_BINARY = (pd.add, pd.subtract, pd.multiply, pd.divide)
_ACTIVATIONS = (
    pd.abs, pd.clip, pd.gelu, pd.hardsigmoid, pd.hardswish, pd.leaky_relu, pd.mish, pd.relu, pd.relu6, pd.sigmoid,
    pd.sqrt, pd.swish, pd.tanh,
)  # fmt: skip
_EPILOGUES = (*_ACTIVATIONS, pd.scale, pd.unsqueeze)
# Each op that a pass fuses, with the ops that may follow it in the pattern.
_FUSED: dict[OpDef[..., Any], tuple[OpDef[..., Any], ...]] = {
    **dict.fromkeys(_BINARY, _EPILOGUES),
    **dict.fromkeys(CONVOLUTIONS, (*_ACTIVATIONS, pd.add, pd.batch_norm, pd.concat)),
    pd.matmul: (*_EPILOGUES, pd.add, pd.transpose, pd.reshape),
    pd.batch_norm: (pd.relu,),
    pd.softplus: _ACTIVATIONS,
    pd.scale: (pd.matmul, pd.scale),
    pd.squeeze: (pd.transpose,),
    pd.transpose: (pd.matmul, pd.unsqueeze, pd.reshape),
}
_IN_PLAIN_LAYOUT = (pd.reshape, pd.flatten, pd.transpose, pd.matmul, pd.assign, pd.shape)


def separate_wrong_pairs(program: Program) -> None:
    """The program must have been lowered, since the ops that this adds are not."""
    in_own_layout: set[Value] = set()  # oneDNN lays a convolution's result out as it likes, and most ops keep that
    for op in list(program.body.walk()):
        for x in dict.fromkeys(op.operands):
            is_misread = x in in_own_layout and op.definition is pd.matmul  # which takes every layout for the plain one
            if is_misread or _is_fused_wrongly(x, op):
                _copy_operand(program, op, x)
        keeps_layout = op.definition not in _IN_PLAIN_LAYOUT and not in_own_layout.isdisjoint(op.operands)
        if keeps_layout or op.definition in CONVOLUTIONS:
            in_own_layout.update(op.results)


def _copy_operand(program: Program, op: Op, x: Value) -> None:
    with program.builder(op):
        copy = add_typed(pd.assign, x, type=x.type)
    op.set_arguments(map_arguments(op.arguments, lambda leaf: copy if leaf is x else leaf))


def _is_fused_wrongly(x: Value, user: Op) -> bool:
    maker = x.op
    if user.definition is pd.leaky_relu and _ends_a_product(x):
        return True  # Paddle 3.3 widened the slope, and the pass crashes as it reads it
    if maker is None or user.definition not in _FUSED.get(maker.definition, ()):
        return False
    if x.dtype is not DType.f32:  # the passes never look at the dtype, and the fused ops get others wrong
        return True
    if maker.definition is user.definition is pd.scale:  # after a linear layer, the second takes the first one's place
        return bool(maker["bias"] == user["bias"] == 0)
    if maker.definition is pd.transpose and user.definition is pd.reshape:
        return _is_taken_for_a_shuffle(maker, user)
    if maker.definition is pd.matmul:
        return user.definition is pd.add and user.result.shape != x.shape
    if maker.definition in CONVOLUTIONS and user.definition is pd.add:
        return any(_is_taken_for_a_bias(other, x) for other in user.operands)
    return False


def _ends_a_product(x: Value, depth: int = 3) -> bool:
    """Whether it is a convolution or a matrix product, perhaps added to others or joined to them."""
    if x.op is None:
        return False
    if x.op.definition in (pd.add, pd.concat) and depth > 0:
        return any(_ends_a_product(each, depth - 1) for each in x.op.operands)
    return x.op.definition in (*CONVOLUTIONS, pd.matmul)


def _is_taken_for_a_shuffle(transpose: Op, reshape: Op) -> bool:
    """The pass gives the result the shape of the tensor whose channels were divided, whatever was asked for."""
    divided = transpose["x"].op
    if divided is None or divided.definition is not pd.reshape or tuple(transpose["perm"]) != (0, 2, 1, 3, 4):
        return False
    return bool(divided["x"].shape != reshape.result.shape)


def _is_taken_for_a_bias(addend: Value, x: Value) -> bool:
    """Whether the pass would add it along the channels, though it broadcasts along other axes."""
    return addend.rank < 2 or (addend.rank < x.rank and addend.shape[1] == x.shape[1] != 1)
