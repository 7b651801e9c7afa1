"""Special functions. They are computed in float64 from series, which needs no primitive of their own."""

import functools
import math
from collections.abc import Sequence

from .. import prim
from ..core import Value
from ..opdef import composite
from ..types import DType

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)
# The asymptotic series are exact to float64 from about here on.
_SHIFT = 10


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    return functools.reduce(lambda total, each: total * x + each, coefficients[-2::-1], x * 0.0 + coefficients[-1])


def _reflected(x: Value) -> tuple[Value, Value, Value]:
    """`x`; an argument above zero that it is related to; and pi times its distance from the nearest integer."""
    x = prim.convert(x, DType.f64)
    return x, prim.where(x > 0, x, 1.0 - x), (x - prim.round(x)) * math.pi


@composite
def lgamma(x: Value) -> Value:
    wide, z, angle = _reflected(x)
    far = z + _SHIFT
    series = _polynomial(1.0 / (far * far), [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]) / far
    steps = functools.reduce(prim.add, (prim.log(z + step) for step in range(_SHIFT)))
    y = (far - 0.5) * prim.log(far) - far + math.log(2 * math.pi) / 2 + series - steps
    y = prim.where(wide > 0, y, prim.log(math.pi / prim.abs(prim.sin(angle))) - y)
    y = prim.where(prim.eq(wide, 1) | prim.eq(wide, 2), 0, y)
    return prim.convert(prim.where(prim.eq(prim.abs(wide), math.inf), math.inf, y), x.dtype)


@composite
def digamma(x: Value) -> Value:
    """NaN at the poles."""
    wide, z, angle = _reflected(x)
    far = z + _SHIFT
    series = _polynomial(1.0 / (far * far), [0.0, *(b / (2 * n) for n, b in enumerate(_BERNOULLI, 1))])
    y = prim.log(far) - 0.5 / far - series - functools.reduce(prim.add, (1.0 / (z + step) for step in range(_SHIFT)))
    below = prim.where(prim.eq(angle, 0), math.nan, y - math.pi / prim.tan(angle))
    return prim.convert(prim.where(wide > 0, y, below), x.dtype)


def trigamma(x: Value) -> Value:
    """The slope of `digamma`, which is infinite at its poles."""
    wide, z, angle = _reflected(x)
    far = z + _SHIFT
    series = _polynomial(1.0 / (far * far), [1.0, *_BERNOULLI]) / far
    steps = functools.reduce(prim.add, (1.0 / ((z + step) * (z + step)) for step in range(_SHIFT)))
    y = series + 0.5 / (far * far) + steps
    ratio = math.pi / prim.sin(prim.where(wide > 0, 1, angle))  # an unused infinity would make its slope NaN
    return prim.convert(prim.where(wide > 0, y, ratio * ratio - y), x.dtype)


@composite
def erfinv(x: Value) -> Value:
    """Winitzki's approximation, refined by Halley's method. Paddle makes it infinite from 1 on."""
    wide = prim.convert(x, DType.f64)
    log = prim.log1p(-wide * wide)
    middle = log * 0.5 + 2 / (math.pi * 0.147)
    y = prim.sqrt(prim.maximum(prim.sqrt(middle * middle - log / 0.147) - middle, 0))
    for _ in range(3):
        step = (prim.erf(y) - prim.abs(wide)) * prim.exp(y * y) * (math.sqrt(math.pi) / 2)
        y = y - step / (y * step + 1.0)
    y = prim.where(prim.abs(wide) >= 1, math.inf, y)
    return prim.convert(prim.where(wide < 0, -y, y), x.dtype)
