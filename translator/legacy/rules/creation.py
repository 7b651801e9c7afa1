"""Ops that make tensors from numbers and shapes."""

from typing import Any

from ....ir import pd
from ....ir.types import FLOATS, DType
from ..legacy_op import LegacyOp, Outputs, rename, rule

rename("shape", pd.shape, "Input")
rename("size", pd.numel, "Input")
rename("add_position_encoding", pd.add_position_encoding, "X")
rename("range", pd.arange, "Start", "End", "Step")


def _fill_value(op: LegacyOp) -> Any:
    """`value` is only a float32, so `str_value` outranks it."""
    value, text = op.attr("value", 0.0), op.attr("str_value", "")
    return value if isinstance(value, complex) else float(text or value)


@rule("fill_constant", "empty")
def fill_constant(op: LegacyOp) -> Outputs:
    """What Paddle leaves uninitialised is zero here."""
    shape, value = op.ints("ShapeTensor", "ShapeTensorList", attr="shape", default=()), _fill_value(op)
    return {"Out": pd.full(shape, op.optional("ValueTensor") or value, dtype=op.dtype("dtype", DType.f32))}


@rule("fill_constant_batch_size_like")
def fill_constant_batch_size_like(op: LegacyOp) -> Outputs:
    axes = {name: op.attr(name, 0) for name in ("input_dim_idx", "output_dim_idx")}
    dtype = op.dtype("dtype", DType.f32)
    return {
        "Out": pd.full_batch_size_like(op["Input"], shape=op.attr("shape"), dtype=dtype, value=_fill_value(op), **axes)
    }


@rule("fill_any_like", "fill_zeros_like", "fill_zeros_like2")
def fill_any_like(op: LegacyOp) -> Outputs:
    dtype = op.dtype("dtype", DType.f32 if op.type == "fill_zeros_like2" else None)
    return {"Out": pd.full_like(op["X"], op.attr("value", 0.0), dtype=dtype)}


def listed_values(op: LegacyOp) -> tuple[float, ...]:
    """Older writers have one attribute for each dtype."""
    lists = [op.attr(f"{kind}values", ()) for kind in ("", "bool_", "int32_", "int64_", "fp16_", "fp32_", "fp64_")]
    return next((each for each in lists if each), ())


@rule("assign_value")
def assign_value(op: LegacyOp) -> Outputs:
    shape, dtype = op.attr("shape"), op.dtype("dtype", DType.f32)
    return {"Out": pd.assign_value(shape=shape, dtype=dtype, values=listed_values(op))}


@rule("linspace")
def linspace(op: LegacyOp) -> Outputs:
    return {"Out": pd.linspace(op["Start"], op["Stop"], op["Num"], dtype=op.dtype("dtype", op["Start"].dtype))}


@rule("eye")
def eye(op: LegacyOp) -> Outputs:
    return {"Out": pd.eye(op.attr("num_rows"), op.attr("num_columns", -1), dtype=op.dtype("dtype", DType.f32))}


@rule("logspace")
def logspace(op: LegacyOp) -> Outputs:
    return {"Out": pd.logspace(op["Start"], op["Stop"], op["Num"], op["Base"], dtype=op.dtype("dtype", DType.f32))}


@rule("fill")
def fill(op: LegacyOp) -> Outputs:
    return {"Out": pd.assign_value(shape=op.attr("shape"), dtype=op.dtype("dtype", DType.f32), values=op.attr("value"))}


@rule("fill_any")
def fill_any(op: LegacyOp) -> Outputs:
    """Older writers give the value twice, as an integer and as a float."""
    older = op.attr("value_int", 0), op.attr("value_float", 0.0)
    return {"Out": pd.full_like(op["X"], op.attr("value", older[op["X"].dtype in FLOATS]))}
