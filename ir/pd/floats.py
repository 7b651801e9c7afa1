"""Ops on the representation of floats: their sign bits and their neighbours."""

import math
import sys

from .. import prim
from ..core import Value
from ..opdef import composite
from ..types import FLOATS, DType

# The bits of the significand, the smallest number above zero, and the largest finite number.
_FORMATS = {DType.f32: (24, 2.0**-149, 2.0**128 - 2.0**104), DType.f64: (53, 2.0**-1074, sys.float_info.max)}


@composite
def copysign(x: Value, y: Value) -> Value:
    """The size of `x` with the sign of `y`. A zero and a NaN have a sign too."""
    if x.dtype is DType.bool:
        return prim.broadcast(x, shape=prim.broadcast_shapes([x.shape, y.shape]))
    # Rounding to float32 keeps every sign.
    bits = prim.bitcast(prim.convert(y, DType.f32), dtype=DType.i32) if y.dtype in FLOATS else y
    size = prim.abs(x)
    return prim.where(bits < 0, -size, size)


@composite
def nextafter(x: Value, y: Value) -> Value:
    """The float beside `x` on the side of `y`, which has the same shape.

    A step of just over half a unit rounds to the neighbour (Rump, Zimmermann, Boldo and Melquiond, "Computing
    predecessor and successor in rounding to nearest", 2009).
    """
    prim.check_dtype("nextafter", x.dtype, frozenset(_FORMATS))
    y = prim.conform(y, x.type)
    bits, smallest, largest = _FORMATS[x.dtype]
    size = prim.abs(x)
    shrinks = ((x > 0) & (y < x)) | ((x < 0) & (y > x))

    def moved(start: Value, step: Value | float) -> Value:
        return prim.where(shrinks, start - step, start + step)

    # A small number is scaled up first, so that its step does not underflow.
    scale = prim.where(size < 1, prim.full(4.0**bits, shape=(), dtype=x.dtype), 1)
    scaled = size * scale
    beside = moved(scaled, scaled * ((1 + 2.0 ** (1 - bits)) / 2**bits)) / scale
    beside = prim.where(size < smallest * 2**bits, moved(size, smallest), beside)
    beside = prim.where(prim.eq(size, math.inf), largest, beside)
    is_negative = prim.where(prim.eq(x, 0), y, x) < 0
    beside = prim.where(is_negative, -beside, beside)
    return prim.where((x < y) | (x > y), beside, prim.where(prim.eq(x, y), y, x + y))
