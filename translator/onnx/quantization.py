"""Quantisation as QuantizeLinear and DequantizeLinear, where Paddle's is the same: 8 bits, with halves going to even.

Paddle's other rounding sends halves away from zero and has no level -128. It stays in primitives.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from ...ir import pd, prim
from ...ir.builtin import PARAMETER
from ...ir.core import Value
from ...ir.pd._places import flattened
from ...ir.program import Weights
from ...ir.types import Array, DType, TensorType
from .nodes import Rules, node_of, nodes, reshaped

_TOP_LEVEL = 127.0
_TINY_SCALE = 1e-30  # Paddle treats one below this specially


def rules_for(weights: Weights) -> Rules:
    """Each rule takes the op's result in primitives first. They read the scales and the levels that are stored."""
    return {
        pd.quantize_linear: functools.partial(_quantize, weights),
        pd.dequantize_linear: functools.partial(_dequantize, weights),
        pd.fake_quantize_dequantize_moving_average_abs_max: functools.partial(_round_trip, weights),
    }


def _stored(weights: Weights, x: Value) -> Array | None:
    if x.contents is not None:
        return np.array(x.contents)
    op = x.made_by(PARAMETER)
    return weights[op["name"]] if op and op["name"] in weights else None


def _linear(type: str, x: Value, scale: Value, axis: int, dtype: DType) -> Value:
    """Paddle's scale is the largest magnitude, and ONNX's is the step between two levels."""
    scale = flattened(scale)
    step = (scale if axis >= 0 else reshaped(prim.slice(scale, axis=0, start=0, size=1))) / _TOP_LEVEL
    zero = prim.full(0, shape=step.shape, dtype=DType.i8)
    attributes = {"axis": axis} if axis >= 0 else {}
    return nodes(type, x, step, zero, types=[TensorType(dtype, x.shape)], **attributes)[0]


def _levels(weights: Weights, x: Value, scale: Value, axis: int, given: dict[str, Any]) -> Value | None:
    if (given["bit_length"], given["round_type"], given["is_test"]) != (8, 0, True):
        return None
    scales = _stored(weights, scale)
    if not x.dtype is scale.dtype is DType.f32 or scales is None or not (scales > _TINY_SCALE).all():
        return None
    return _linear("QuantizeLinear", x, scale, axis, DType.i8)


def _quantize(weights: Weights, like: Any, x: Value, scale: Value, **given: Any) -> tuple[Value] | None:
    levels = None if given["only_observer"] else _levels(weights, x, scale, given["quant_axis"], given)
    return None if levels is None else (prim.cast(levels, dtype=x.dtype),)


def _as_bytes(weights: Weights, x: Value) -> Value | None:
    """Levels that are held in floats, as int8, if that is sure to hold them."""
    if x.dtype is DType.i8:
        return x
    cast = x.made_by(prim.cast)
    if cast and node_of(cast["x"], "QuantizeLinear"):
        return cast.operands[0]
    stored = _stored(weights, x)
    is_whole = stored is not None and np.array_equal(stored, np.clip(np.round(stored), -128, 127))
    return prim.cast(x, dtype=DType.i8) if is_whole else None


def _dequantize(weights: Weights, like: Value, x: Value, scale: Value, **given: Any) -> Value | None:
    if given["only_observer"] or given["bit_length"] != 8 or scale.dtype is not DType.f32:
        return None
    levels = _as_bytes(weights, x)
    return None if levels is None else _linear("DequantizeLinear", levels, scale, given["quant_axis"], DType.f32)


def _round_trip(weights: Weights, like: Any, x: Value, in_scale: Value, **given: Any) -> tuple[Value] | None:
    levels = _levels(weights, x, in_scale, -1, given)
    return None if levels is None else (_linear("DequantizeLinear", levels, in_scale, -1, DType.f32),)
