"""TF32, the format in which tensor cores read a float32: its sign, its exponent, and ten bits of its fraction."""

import numpy as np

from ...ir.types import Array

ROUND_TO_TF32 = "cvt.rna.tf32.f32 $0, $1;"
_KEPT_BITS, _HALF_A_STEP = np.uint32(0xFFFFE000), np.uint32(0x1000)


def to_tf32(x: Array) -> Array:
    """The nearest value, with halves away from zero, as that instruction gives it."""
    bits = (x.view("uint32") + _HALF_A_STEP) & _KEPT_BITS
    return np.where(np.isnan(x), x, bits.view("float32"))
