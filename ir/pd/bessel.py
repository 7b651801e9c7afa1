"""The modified Bessel functions of the first kind, of the orders 0 and 1.

They are summed in float64: by the power series near zero and by Hankel's expansion elsewhere (NIST's Digital Library of
Mathematical Functions, 10.25.2 and 10.40.1).
"""

import math
from collections.abc import Callable

from .. import prim
from ..core import Value
from ..opdef import composite
from ..types import FLOATS, DType
from .special import polynomial

# Hankel's expansion diverges, and its least term is about `exp(-2 x)`. So it takes over where that is small enough.
_SWITCH_AND_TOLERANCE = {DType.f64: (19.0, 2.0**-53)}
_FOR_FLOAT32 = (9.0, 2.0**-26)


def _coefficients(ratio: Callable[[int], float], argument: float, tolerance: float) -> list[float]:
    """Those of a series that starts with 1, for as long as its terms count at `argument`."""
    coefficients, term, total = [1.0], 1.0, 1.0
    while abs(term) > tolerance * total:
        step = ratio(len(coefficients))
        coefficients.append(coefficients[-1] * step)
        term *= step * argument
        total += term
    return coefficients


def _bessel(x: Value, order: int, is_scaled: bool) -> Value:
    prim.check_dtype("a Bessel function", x.dtype, FLOATS)
    switch, tolerance = _SWITCH_AND_TOLERANCE.get(x.dtype, _FOR_FLOAT32)
    wide = prim.convert(x, DType.f64)
    size = prim.abs(wide)
    near, far = prim.clamp(wide, -switch, switch), prim.maximum(size, switch)

    powers = _coefficients(lambda k: 1 / (4 * k * (k + order)), switch**2, tolerance)
    by_powers = polynomial(near * near, powers)
    hankel = _coefficients(lambda k: ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k), 1 / switch, tolerance)
    by_hankel = polynomial(1.0 / far, hankel) / (prim.sqrt(far) * math.sqrt(2 * math.pi))
    if order:
        by_powers = by_powers * near * 0.5
        by_hankel = prim.where(wide < 0, -by_hankel, by_hankel)
    if is_scaled:
        by_powers = by_powers * prim.exp(-size)
    else:
        by_hankel = by_hankel * prim.exp(far)
    return prim.convert(prim.where(size < switch, by_powers, by_hankel), x.dtype)


@composite
def i0(x: Value) -> Value:
    """The modified Bessel function of order 0. As in Paddle, it is NaN at an infinity."""
    return _bessel(x, order=0, is_scaled=False)


@composite
def i0e(x: Value) -> Value:
    """`i0(x) * exp(-abs(x))`, which never overflows."""
    return _bessel(x, order=0, is_scaled=True)


@composite
def i1(x: Value) -> Value:
    """The modified Bessel function of order 1. As in Paddle, it is NaN at an infinity."""
    return _bessel(x, order=1, is_scaled=False)


@composite
def i1e(x: Value) -> Value:
    """`i1(x) * exp(-abs(x))`, which never overflows."""
    return _bessel(x, order=1, is_scaled=True)
