"""Random ops as ONNX's own. Every distribution but the normal one is made of uniform draws."""

from typing import Any

from ...ir import pd, prim
from ...ir.core import Value
from ...ir.prim import Ints
from ...ir.sizes import Shape
from ...ir.types import DType, Scalar, TensorType
from ..writers import draws
from .nodes import Rules, nodes

# ONNX's codes for the dtypes in which engines draw.
_CODES = {DType.f32: 1, DType.f64: 11}
_EXACT_IN_FLOAT32 = 2**24


def _drawn(type: str, key: Value, shape: Shape, dtype: DType, **attributes: Any) -> Value:
    assert key.op is not None
    if seed := key.op["seed"]:  # it is a float32, and an engine takes it as unsigned
        attributes["seed"] = float(seed % _EXACT_IN_FLOAT32)
    for size in shape:
        prim.require_at_least(size, 0, f"{list(shape)} is not a valid shape")
    result = TensorType(dtype, shape)
    if shape and result.is_static:
        return nodes(type, types=[result], shape=list(shape), dtype=_CODES[dtype], **attributes)[0]
    return nodes(f"{type}Like", prim.full(0, shape=shape, dtype=dtype), types=[result], **attributes)[0]


def _uniform(key: Value, shape: Ints, min: Value | Scalar, max: Value | Scalar, dtype: DType) -> Value:
    if dtype in _CODES and (min, max) == (0, 1):
        return _drawn("RandomUniform", key, prim.sizes_of(shape), dtype)
    return draws.uniform_by_unit_draws(key, shape, min, max, dtype)


def _gaussian(key: Value, shape: Ints, mean: float, std: float, dtype: DType) -> Value:
    standard = _drawn("RandomNormal", key, prim.sizes_of(shape), dtype if dtype in _CODES else DType.f32)
    return prim.convert(standard if (mean, std) == (0, 1) else standard * std + mean, dtype)


RULES: Rules = draws.RULES | {pd.uniform: _uniform, pd.gaussian: _gaussian}
