"""Special functions. They are computed in float64 from series, which needs no primitive of their own."""

import functools
import math
from collections.abc import Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ..types import FLOATS, DType
from ._common import positions

_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730)
# The asymptotic series are exact to float64 from about here on.
_SHIFT = 10
_LARGEST_FACTORIAL = 170
# These make `gammaincc` exact to float64.
_SERIES_TERMS, _NODES, _DEPTH = 18, 40, 37.0


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """The constant coefficient comes first."""
    return functools.reduce(lambda total, each: total * x + each, coefficients[-2::-1], x * 0.0 + coefficients[-1])


def _reflected(x: Value) -> tuple[Value, Value, Value]:
    """`x`; an argument above zero that it is related to; and pi times its distance from the nearest integer."""
    x = prim.convert(x, DType.f64)
    return x, prim.where(x > 0, x, 1.0 - x), (x - prim.round(x)) * math.pi


@composite
def lgamma(x: Value) -> Value:
    """The logarithm of the absolute value of the gamma function."""
    wide, z, angle = _reflected(x)
    far = z + _SHIFT
    series = polynomial(1.0 / (far * far), [b / (2 * n * (2 * n - 1)) for n, b in enumerate(_BERNOULLI, 1)]) / far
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
    series = polynomial(1.0 / (far * far), [0.0, *(b / (2 * n) for n, b in enumerate(_BERNOULLI, 1))])
    y = prim.log(far) - 0.5 / far - series - functools.reduce(prim.add, (1.0 / (z + step) for step in range(_SHIFT)))
    below = prim.where(prim.eq(angle, 0), math.nan, y - math.pi / prim.tan(angle))
    return prim.convert(prim.where(wide > 0, y, below), x.dtype)


@composite
def polygamma(x: Value, *, n: int) -> Value:
    """Derivative number `n` of `digamma`. At a pole it has the infinity that it tends to from above."""
    if not 1 <= n <= _LARGEST_FACTORIAL:
        raise IrtoolError(f"the order of polygamma must be from 1 to {_LARGEST_FACTORIAL}, not {n}")
    wide, z, angle = _reflected(x)
    power, far = n + 1, z + _SHIFT
    # Hurwitz's zeta function, which sums `(z + k) ** -power`, with Euler and Maclaurin's formula for the tail.
    tail = [1 / n, *(b * math.comb(n + 2 * k - 1, n) / (2 * k) for k, b in enumerate(_BERNOULLI, 1))]
    zeta = (polynomial(1.0 / (far * far), tail) + 0.5 / far) * prim.pow(far, -n)
    zeta = functools.reduce(prim.add, (prim.pow(z + step, -power) for step in range(_SHIFT)), zeta)
    # The sum over every integer `k` is periodic.
    cotangent = 1.0 / prim.tan(prim.where(wide > 0, 1, angle))  # an unused infinity would make its slope NaN
    periodic = polynomial(cotangent, _cotangent_coefficients(n)) * math.pi**power
    below = prim.where(prim.eq(angle, 0), math.inf, periodic + zeta if power % 2 else periodic - zeta)
    return prim.convert(prim.where(wide > 0, zeta, below) * float((-1) ** power * math.factorial(n)), x.dtype)


def _cotangent_coefficients(n: int) -> list[float]:
    """Derivative number `n` of the cotangent over `(-1) ** n * n!`, as a polynomial in the cotangent."""
    coefficients = [0.0, 1.0]
    for order in range(1, n + 1):
        slope = [power * each / order for power, each in enumerate(coefficients)][1:]
        coefficients = [a + b for a, b in zip([*slope, 0, 0], [0, 0, *slope])]
    return coefficients


@composite
def gammaincc(x: Value, y: Value) -> Value:
    """The share of the gamma function of `x` that its integral from `y` up makes. It is 1 unless both are positive."""
    prim.check_dtype("gammaincc", x.dtype, FLOATS)
    shape = prim.broadcast_shapes([x.shape, y.shape])
    is_outside = (x <= 0) | (y <= 0)
    a, z = (
        prim.reshape(prim.where(is_outside, 1, prim.convert(each, DType.f64)), shape=(*shape, 1)) for each in (x, y)
    )
    log_scale = a * prim.log(z) - lgamma(a)

    # Below 1, the lower integral is a short series. Its terms lie along the last axis.
    weights = [(-1) ** k / math.factorial(k) for k in range(_SERIES_TERMS)]
    exponents = positions(_SERIES_TERMS, 0, 1, DType.f64)
    terms = prim.pow(prim.minimum(z, 1), exponents) / (a + exponents) * _vector(weights)
    by_series = prim.reduce_sum(terms, axes=(len(shape),))

    is_small, is_upper = z < 1, (z >= 1) & (z >= a)
    integral = prim.where(is_small, by_series, _gamma_tail(a, prim.where(is_small, 1, z)))
    share = integral * prim.exp(prim.where(is_small, log_scale, log_scale - z))
    result = prim.reshape(prim.where(is_upper, share, 1.0 - share), shape=shape)
    return prim.convert(prim.where(is_outside, 1, result), x.dtype)


def _gamma_tail(a: Value, z: Value) -> Value:
    """The integral of `t ** (a - 1) * exp(-t)` from `z` away from its peak, over `z ** a * exp(-z)`.

    With `t = z * exp(u)` the integrand is smooth and falls from 1, so Gauss and Legendre's rule fits it.
    """
    from numpy.polynomial.legendre import leggauss

    # Each of these bounds how far it takes the logarithm of the integrand to fall by `_DEPTH`.
    depth = _DEPTH / z
    upwards, downwards = prim.log1p(depth + prim.sqrt(depth * 2.0)), (depth + prim.sqrt(depth * (depth + 8.0))) * 0.5
    length = prim.minimum(prim.where(z >= a, upwards, downwards), _DEPTH / prim.maximum(prim.abs(z - a), 0.5))
    nodes, weights = leggauss(_NODES)
    u = prim.where(z >= a, length, -length) * _vector(((nodes + 1) / 2).tolist())
    heights = prim.exp(a * u - z * prim.expm1(u))
    return prim.reduce_sum(heights * _vector((weights / 2).tolist()), axes=(z.rank - 1,)) * length


def _vector(values: Sequence[float]) -> Value:
    return prim.constant(values, shape=(len(values),), dtype=DType.f64)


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
