"""Draws from distributions whose parameters are tensors. They are computed in float64.

A method that rejects candidates makes a fixed number of them at once, along a last axis, so it needs no loop.
"""

from collections.abc import Callable

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ..types import FLOATS, DType
from ._common import positions, widened
from .activation import softmax
from .random import fold_in, gaussian, unit_draws
from .reduction import argmax
from .special import lgamma

# All of an element's candidates are rejected less than once in 10^8 times. It then gets a central value.
_COUNT_CANDIDATES, _GAMMA_CANDIDATES = 16, 8
# Below this mean a count is found by inversion, and it reaches the bound less than once in 10^12 times.
_SMALL_MEAN, _SMALL_BOUND = 10.0, 40
_LEAST_SHAPE = 1e-300  # stands for 0, so that a logarithm stays finite
_SMALLEST_NORMAL = {DType.f16: 2.0**-14, DType.bf16: 2.0**-126, DType.f32: 2.0**-126, DType.f64: 2.0**-1022}


@composite
def poisson(key: Value, x: Value) -> Value:
    """Counts whose means are `x`, in its dtype. A mean below 0 gives 0."""
    mean = prim.maximum(_with_last_axis(x), 0)
    small = prim.minimum(mean, _SMALL_MEAN)
    by_inversion = _inverted(fold_in(key, 0), -small, lambda k: small / (k + 1.0))
    by_rejection = _large_poisson(fold_in(key, 1), prim.maximum(mean, _SMALL_MEAN))
    counts = prim.where(mean < _SMALL_MEAN, by_inversion, by_rejection)
    return prim.convert(prim.reshape(counts, shape=x.shape), x.dtype)


@composite
def binomial(key: Value, count: Value, prob: Value) -> Value:
    """How many of `count` trials succeed, if each does with the probability `prob`."""
    shape = prim.broadcast_shapes([count.shape, prob.shape])
    count, prob = (_with_last_axis(prim.broadcast(each, shape=shape)) for each in (count, prob))
    n = prim.floor(prim.maximum(count, 0))
    p = prim.maximum(prim.minimum(prob, 1.0 - prob), 0)  # the rarer outcome is the one that is counted
    odds = p / (1.0 - p)
    by_inversion = _inverted(fold_in(key, 0), n * prim.log1p(-p), lambda k: prim.maximum(n - k, 0) / (k + 1.0) * odds)
    is_small = n * p < _SMALL_MEAN
    by_rejection = _large_binomial(fold_in(key, 1), prim.where(is_small, 20.0, n), prim.where(is_small, 0.5, p))
    rarer = prim.where(is_small, prim.minimum(by_inversion, n), by_rejection)
    return prim.cast(prim.reshape(prim.where(prob > 0.5, n - rarer, rarer), shape=shape), dtype=DType.i64)


@composite
def standard_gamma(key: Value, x: Value) -> Value:
    """Gamma draws with the shapes `x` and a scale of 1. None is below the dtype's least normal number."""
    draws = prim.exp(_log_gamma_draws(key, x))
    return prim.convert(prim.maximum(draws, _SMALLEST_NORMAL[x.dtype]), x.dtype)


@composite
def dirichlet(key: Value, alpha: Value) -> Value:
    """Shares that add up to 1 along the last axis, whose concentrations are `alpha`."""
    if not alpha.rank:
        raise IrtoolError("the concentrations of a Dirichlet distribution need an axis")
    logarithms = _log_gamma_draws(key, alpha)
    last = (alpha.rank - 1,)
    weights = prim.exp(logarithms - prim.reduce_max(logarithms, axes=last))
    return prim.convert(weights / prim.reduce_sum(weights, axes=last), alpha.dtype)


@composite
def gumbel_softmax(key: Value, x: Value, *, temperature: float = 1.0, hard: bool = False, axis: int = -1) -> Value:
    """The softmax of logits with Gumbel noise. With `hard` it is one-hot, and as in Paddle its gradient is zero."""
    prim.check_dtype("gumbel_softmax", x.dtype, FLOATS)
    if not temperature > 0:
        raise IrtoolError(f"the temperature must be above 0, not {temperature}")
    wide, axis = widened(x), prim.axis_of(axis, x.rank)
    noise = prim.convert(-prim.log(-prim.log(unit_draws(key, x.shape))), wide.dtype)
    shares = softmax((wide + noise) / temperature, axis=axis)
    if hard and x.rank:
        is_largest = prim.eq(positions(x.shape[axis], axis, x.rank, DType.i64), argmax(shares, axis, keepdims=True))
        return prim.cast(is_largest, dtype=x.dtype)
    return prim.convert(shares, x.dtype)


def _with_last_axis(x: Value) -> Value:
    prim.check_dtype("the parameter of a distribution", x.dtype, FLOATS)
    return prim.reshape(prim.convert(x, DType.f64), shape=(*x.shape, 1))


def _inverted(key: Value, log_first: Value, ratio: Callable[[Value], Value]) -> Value:
    """A small count, given the logarithm of the probability of 0, and the ratio of that of `k + 1` to that of `k`."""
    last = log_first.rank - 1
    k = positions(_SMALL_BOUND, last, last + 1, DType.f64)
    # Each probability is that of the one before times a ratio, and the first has no ratio.
    steps = prim.where(k > 0, prim.log(ratio(prim.maximum(k - 1.0, 0))), log_first)
    cumulative = prim.cumsum(prim.exp(prim.cumsum(steps, axis=last)), axis=last)
    is_passed = cumulative < unit_draws(key, log_first.shape)
    return prim.reduce_sum(prim.cast(is_passed, dtype=DType.f64), axes=(last,))


def _large_poisson(key: Value, mean: Value) -> Value:
    """W. Hörmann, "The transformed rejection method for generating Poisson random variables" (1993)."""
    b = prim.sqrt(mean) * 2.53 + 0.931
    k, height = _candidates(key, b * 0.02483 - 0.059, b, mean + 0.43)
    log_probability = k * prim.log(mean) - mean - lgamma(prim.maximum(k, 0) + 1.0)
    is_accepted = (k >= 0) & (prim.log(height * (1.1328 / (b - 3.4) + 1.1239)) <= log_probability)
    return _first_accepted(k, is_accepted, prim.floor(mean))


def _large_binomial(key: Value, n: Value, p: Value) -> Value:
    """W. Hörmann, "The generation of binomial random variates" (1993)."""

    def log_weight(k: Value) -> Value:
        return k * prim.log(p / (1.0 - p)) - lgamma(k + 1.0) - lgamma(n - k + 1.0)

    deviation, mode = prim.sqrt(n * p * (1.0 - p)), prim.floor((n + 1.0) * p)
    b = deviation * 2.53 + 1.15
    k, height = _candidates(key, b * 0.0248 + p * 0.01 - 0.0873, b, n * p + 0.5)
    relative = log_weight(prim.clamp(k, 0, n)) - log_weight(mode)
    is_accepted = (k >= 0) & (k <= n) & (prim.log(height * (5.1 / b + 2.83) * deviation) <= relative)
    return _first_accepted(k, is_accepted, mode)


def _candidates(key: Value, a: Value, b: Value, centre: Value) -> tuple[Value, Value]:
    """Counts from Hörmann's hat function, and for each a height that is uniform beneath the hat."""
    shape = (*centre.shape[:-1], _COUNT_CANDIDATES)
    u, v = unit_draws(fold_in(key, 0), shape) - 0.5, unit_draws(fold_in(key, 1), shape)
    margin = 0.5 - prim.abs(u)
    return prim.floor((a * 2.0 / margin + b) * u + centre), v / (a / (margin * margin) + b)


def _log_gamma_draws(key: Value, x: Value) -> Value:
    """Marsaglia and Tsang, "A simple method for generating gamma variables" (2000). Logarithms do not underflow."""
    alpha = prim.maximum(_with_last_axis(x), 0)
    is_raised = alpha < 1  # it is drawn for a shape that is larger by 1, and then scaled down
    d = prim.where(is_raised, alpha + 1.0, alpha) - 1 / 3
    shape = (*x.shape, _GAMMA_CANDIDATES)
    z = gaussian(fold_in(key, 0), shape, dtype=DType.f64)
    root = z / prim.sqrt(d * 9.0) + 1.0
    log_v = prim.log(prim.where(root > 0, root, 1)) * 3.0
    bound = z * z * 0.5 + d * (log_v - prim.expm1(log_v))
    is_accepted = (root > 0) & (prim.log(unit_draws(fold_in(key, 1), shape)) < bound)
    logarithm = _first_accepted(log_v, is_accepted, 0.0) + prim.log(d)
    lowered = logarithm + prim.log(unit_draws(fold_in(key, 2), alpha.shape)) / prim.maximum(alpha, _LEAST_SHAPE)
    return prim.reshape(prim.where(is_raised, lowered, logarithm), shape=x.shape)


def _first_accepted(candidates: Value, is_accepted: Value, otherwise: Value | float) -> Value:
    last, count = candidates.rank - 1, candidates.shape[-1]
    places = positions(count, last, last + 1)
    first = prim.reduce_min(prim.where(is_accepted, places, count), axes=(last,))
    chosen = prim.reduce_sum(prim.where(prim.eq(places, first), candidates, 0), axes=(last,))
    return prim.where(first < count, chosen, otherwise)
