"""What the inference optimiser's passes for oneDNN make, in floats or in 8 bits.

Before Paddle 2.5 they left an op its plain type and gave it attributes, as they still do for a few.
"""

from collections.abc import Sequence

from ....ir import pd
from ....ir.core import Value
from ....ir.errors import IrtoolError
from ....ir.types import DType
from ...fused import layers
from ...fused.onednn import after_work, operand_view, result_view
from ...fused.pieces import activated, plus, plus_bias, scaled
from ..calling import as_plain, call
from ..legacy_op import ONEDNN_RULES, RULES, LegacyOp, Outputs, rule
from ..narrow_tensors import LEVELS, as_floats, real_values, result_dtype, saturated, stored, weighted
from .training import batch_norm

_ARITHMETIC = [f"elementwise_{name}" for name in ("add", "sub", "mul", "div")]
_TRANSPOSED_DTYPES = {"int8": DType.i8, "uint8": DType.u8, "fp32": DType.f32, "bf16": DType.bf16}


def _residual(op: LegacyOp) -> Value | None:
    op.ignore("ResidualData", "Scale_in_eltwise")
    return op["ResidualData"] if op.attr("fuse_residual_connection", False) else None


def _finished(op: LegacyOp, x: Value, y: Value, residual: Value | None) -> Value:
    """The end of a convolution or a linear layer. It is written over the residual, and so has its dtype."""
    dtype = result_dtype(op, x)
    if residual is not None:
        y = plus(y, real_values(op, residual, "Scale_in_eltwise"))
    y = after_work(activated(y, op.attr("activation_type", "")), op.attr)
    if residual is not None and dtype in LEVELS:
        y = stored(op, y, residual.dtype)
        return pd.cast(y, dtype=dtype) if (residual.dtype, dtype) == (DType.i8, DType.u8) else y
    return stored(op, y, dtype)


@rule("fused_conv2d", "fused_conv3d")
@rule("conv2d", "conv3d", "depthwise_conv2d", "conv2d_transpose", table=ONEDNN_RULES)
def convolution(op: LegacyOp) -> Outputs:
    def convolve(x: Value, filter: Value) -> Value:
        return as_plain(op, op.type.removeprefix("fused_"), "Output", Input=x, Filter=filter)

    x, channels = op["Input"], -1 if op.attr("data_format", "NCHW").endswith("C") else 1
    y = weighted(op, x, op["Filter"], convolve, (0, channels))
    return {"Output": _finished(op, x, plus_bias(y, op.optional("Bias"), channels), _residual(op))}


@rule("fc")
def fc(op: LegacyOp) -> Outputs:
    """It is the same op without oneDNN, where it has none of the attributes for further work."""

    def multiply(x: Value, weight: Value) -> Value:
        return call(op, layers.fc, input=x, w=weight, bias=None, activation_type="")

    x = op["Input"]
    y = weighted(op, x, op["W"], multiply, (-1, -1))
    return {"Out": _finished(op, x, plus_bias(y, op.optional("Bias")), _residual(op))}


def _view(op: LegacyOp, slot: str) -> tuple[Sequence[int], Sequence[int]]:
    return op.attr(f"fused_reshape_{slot}", ()), op.attr(f"fused_transpose_{slot}", ())


@rule("fused_matmul")
@rule("matmul", "matmul_v2", table=ONEDNN_RULES)
def matmul(op: LegacyOp) -> Outputs:
    x, is_fused = op["X"], op.type == "fused_matmul"
    if is_fused:  # it still has the attributes of the op that it replaced
        op.ignore("alpha", "transpose_X", "transpose_Y")
    operands = {slot: operand_view(as_floats(op[slot]), *_view(op, slot)) for slot in "XY"}
    y = as_plain(op, "matmul_v2" if is_fused else op.type, **operands)
    input_scale = op.attr("Scale_x", 1.0) * op.attr("Scale_y", 1.0) if x.dtype in LEVELS else 1.0
    y = scaled(y, op.attr("matmul_alpha", 1.0) / input_scale)
    if residual := op.optional("ResidualData"):
        y = plus(y, real_values(op, residual, "Scale_in_eltwise"))
    y = result_view(after_work(y, op.attr), *_view(op, "Out"))
    return {"Out": stored(op, y, result_dtype(op, x))}


@rule(*(f"fused_{type}" for type in _ARITHMETIC))
@rule(*_ARITHMETIC, table=ONEDNN_RULES)
def arithmetic(op: LegacyOp) -> Outputs:
    plain, dtype = op.type.removeprefix("fused_"), op["X"].dtype
    if plain != op.type:
        op.ignore("Scale_x", "Scale_y", "Scale_out")
    scale = "Scale" if plain == op.type else "scale"
    y = as_plain(op, plain, X=real_values(op, op["X"], f"{scale}_x"), Y=real_values(op, op["Y"], f"{scale}_y"))
    y = after_work(y, op.attr)
    return {"Out": stored(op, y, dtype, f"{scale}_out") if dtype in LEVELS else y}


@rule("fused_softplus")
@rule("softplus", table=ONEDNN_RULES)
def softplus(op: LegacyOp) -> Outputs:
    return {"Out": after_work(as_plain(op, "softplus"), op.attr)}


@rule("batch_norm", unused=RULES["batch_norm"].unused, table=ONEDNN_RULES)
def batch_norm_with_relu(op: LegacyOp) -> Outputs:
    outputs = batch_norm(op)
    y = outputs["Y"]
    assert isinstance(y, Value)
    return {**outputs, "Y": pd.relu(y) if op.attr("fuse_with_relu", False) else y}


@rule("fused_transpose", unused=["XShape"])
@rule("transpose2", unused=["XShape"], table=ONEDNN_RULES)
def transpose(op: LegacyOp) -> Outputs:
    """It may also stand for a `quantize` before it or a `dequantize` after it."""
    x, axes = op["X"], op.attr("fused_squeeze2_axes", ())
    y = as_plain(op, "transpose2", X=pd.squeeze(x, axes) if axes else x)
    name, scale, shift = op.attr("output_data_type", ""), op.attr("scale", 1.0), op.attr("shift", 0.0)
    if name or (scale, shift) != (1, 0):
        y = pd.cast(y, dtype=DType.f32)
        y = scaled(scaled(y, 1, -shift), scale) if name == "fp32" else scaled(y, scale, shift)
        y = saturated(y, _TRANSPOSED_DTYPES.get(name, x.dtype))
    return {"Out": after_work(y, op.attr)}


@rule("pool2d", "bilinear_interp", "bilinear_interp_v2", table=ONEDNN_RULES)
def averaging(op: LegacyOp) -> Outputs:
    """An 8-bit result has the scale of the input."""
    x = op["X"]
    return {"Out": saturated(as_plain(op, op.type, X=as_floats(x)), x.dtype)}


@rule("quantize")
def quantize(op: LegacyOp) -> Outputs:
    op.ignore("output_format")  # it orders the elements in memory, and not the axes
    shift, is_signed = op.attr("Shift", 0.0), op.attr("is_negative_input", False)
    dtype = DType.i8 if is_signed and not shift else DType.u8
    y = scaled(op["Input"], op.attr("Scale", 1.0), shift)
    return {"Output": saturated(y, DType.bf16 if op.attr("bfloat16", False) else dtype)}


@rule("dequantize")
def dequantize(op: LegacyOp) -> Outputs:
    op.ignore("is_negative_input")
    levels = scaled(pd.cast(op["Input"], dtype=DType.f32), 1, -op.attr("Shift", 0.0))
    return {"Output": scaled(levels, _step(op, "Scale"))}


@rule("requantize")
def requantize(op: LegacyOp) -> Outputs:
    x, factor = op["Input"], op.attr("Scale_out", 1.0) * _step(op, "Scale_in")
    before, after = op.attr("Shift_in", 1.0), op.attr("Shift_out", 1.0)
    shift = min(max(round(after - before * factor), 0), 255)  # the kernel holds it in a byte
    levels = scaled(pd.cast(x, dtype=DType.f32), factor, shift)
    return {"Output": saturated(levels, DType.u8 if before or after else x.dtype)}


def _step(op: LegacyOp, scale: str) -> float:
    if not op.attr(scale, 1.0):
        raise IrtoolError(f"the attribute {scale} cannot be zero")
    return float(1 / op.attr(scale, 1.0))
