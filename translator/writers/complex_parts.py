"""Paddle's kernels take complex numbers in only some ops, and ONNX's in none. So an export works on the parts."""

from typing import Any

from ...ir import pd, prim
from ...ir.opdef import Family, OpDef, body_of, holds_complex
from ...ir.pd._on_complex import known_part

_KEPT = (pd.fft_c2c, pd.fft_c2r)
_ALWAYS_SPELLED_OUT = (pd.complex, pd.as_complex, pd.real, pd.imag, pd.as_real)


def on_parts(definition: OpDef[..., Any], arguments: dict[str, Any]) -> Any:
    """A claim that leaves complex numbers only to Fourier transforms, host ops, and the program's two ends."""
    if definition in (prim.real, prim.imag):
        return known_part(definition, arguments["x"])
    if definition.family is not Family.COMPOSITE or definition in _KEPT:
        return None
    if holds_complex(arguments) or definition in _ALWAYS_SPELLED_OUT:
        return body_of(definition, arguments)(**arguments)
    return None
