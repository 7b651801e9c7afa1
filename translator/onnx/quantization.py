"""Quantisation as QuantizeLinear and DequantizeLinear, where Paddle's is the same: 8 bits, with halves going to even.

Paddle's other rounding sends halves away from zero and has no level -128. It stays in primitives.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from ...ir import pd, prim
from ...ir.builtin import PARAMETER, parameter
from ...ir.core import Value
from ...ir.pd._places import flattened
from ...ir.program import Weights
from ...ir.types import Array, DType, TensorType
from .nodes import Rules, nodes, reshaped

_TOP_LEVEL = 127.0
_TINY_SCALE = 1e-30  # Paddle treats one below this specially
# Levels are unsigned, around this one. With signed weights, ONNX Runtime's sums overflow on processors without VNNI.
_ZERO = 128


class Quantization:
    """Each rule takes the op's result in primitives first. They read the weights, and add to them."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self._bytes: dict[Value, Value] = {}  # for levels that are held in floats

    @property
    def rules(self) -> Rules:
        return {
            pd.quantize_linear: self._quantize,
            pd.dequantize_linear: self._dequantize,
            pd.fake_quantize_dequantize_moving_average_abs_max: self._round_trip,
            pd.fake_quantize_dequantize_abs_max: self._round_trip_of_weight,
            pd.fake_channel_wise_quantize_dequantize_abs_max: self._round_trip_of_weight,
        }

    def _stored(self, x: Value) -> Array | None:
        op = x.made_by(PARAMETER)
        return self._weights.checked(op["name"], x.type) if op and op["name"] in self._weights else None

    def _levels(self, x: Value, scale: Value, axis: int, given: dict[str, Any]) -> Value | None:
        if (given["bit_length"], given["round_type"]) != (8, 0) or not given.get("is_test", True):
            return None
        scales = self._stored(scale) if scale.contents is None else np.array(scale.contents)
        if not x.dtype is scale.dtype is DType.f32 or scales is None or not (scales > _TINY_SCALE).all():
            return None
        return _linear("QuantizeLinear", x, scale, axis, DType.u8)

    def _quantize(self, like: Any, x: Value, scale: Value, **given: Any) -> tuple[Value] | None:
        levels = None if given["only_observer"] else self._levels(x, scale, given["quant_axis"], given)
        if levels is None:
            return None
        result = prim.cast(levels, dtype=x.dtype) - _ZERO
        self._bytes[result] = levels
        return (result,)

    def _dequantize(self, like: Value, x: Value, scale: Value, **given: Any) -> Value | None:
        if given["only_observer"] or given["bit_length"] != 8 or scale.dtype is not DType.f32:
            return None
        levels = self._bytes.get(x) or self._stored_levels(x)
        return None if levels is None else _linear("DequantizeLinear", levels, scale, given["quant_axis"], DType.f32)

    def _stored_levels(self, x: Value) -> Value | None:
        stored = self._stored(x)
        if stored is None or not np.array_equal(stored, np.clip(np.round(stored.astype("float32")), -128, 127)):
            return None
        return self._new_weight(x, "levels", (stored.astype("int16") + _ZERO).astype("uint8"))

    def _new_weight(self, source: Value, role: str, array: Array) -> Value:
        assert source.op is not None
        name = f"{source.op['name']}.{role}"
        while name in self._weights and not np.array_equal(self._weights[name], array):
            name += "_"
        self._weights[name] = array
        return parameter(name, TensorType(DType(array.dtype.name), array.shape))

    def _round_trip(self, like: Any, x: Value, in_scale: Value, **given: Any) -> tuple[Value] | None:
        levels = self._levels(x, in_scale, -1, given)
        return None if levels is None else (_linear("DequantizeLinear", levels, in_scale, -1, DType.f32),)

    def _round_trip_of_weight(
        self, like: Any, x: Value, quant_axis: int = -1, **given: Any
    ) -> tuple[Value, ...] | None:
        stored = self._stored(x)
        if stored is None or not stored.size:
            return None
        largest = np.abs(stored).max(tuple(axis for axis in range(x.rank) if axis != quant_axis))
        scale = self._new_weight(x, "scale", np.ravel(largest))
        levels = self._levels(x, scale, quant_axis, given)
        return None if levels is None else (_linear("DequantizeLinear", levels, scale, quant_axis, DType.f32), scale)


def _linear(type: str, x: Value, scale: Value, axis: int, dtype: DType) -> Value:
    """Paddle's scale is the largest magnitude, and ONNX's is the step between two levels."""
    scale = flattened(scale)
    step = (scale if axis >= 0 else reshaped(prim.slice(scale, axis=0, start=0, size=1))) / _TOP_LEVEL
    zero = prim.full(_ZERO, shape=step.shape, dtype=DType.u8)
    attributes: dict[str, Any] = {"axis": axis} if axis >= 0 else {}
    return nodes(type, x, step, zero, types=[TensorType(dtype, x.shape)], **attributes)[0]
