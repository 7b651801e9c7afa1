"""Activation functions."""

import math

from .. import prim
from ..core import Value
from ..opdef import composite
from ._common import channel_axis, check_choice, widened
from ._rounding import rounded_once

# Paddle's CPU softmax raises anything further than this below the maximum.
_LOWEST_LOGIT = -64.0


@composite
def relu(x: Value) -> Value:
    """The larger of `x` and 0."""
    return prim.maximum(x, 0)


@composite
def relu6(x: Value) -> Value:
    """`x` held between 0 and 6."""
    return prim.clamp(x, 0, 6)


@composite
def leaky_relu(x: Value, *, negative_slope: float = 0.02) -> Value:
    """`x` where it is positive, and `x * negative_slope` elsewhere."""
    return prim.where(x > 0, x, x * negative_slope)


@composite
def prelu(x: Value, alpha: Value, *, data_format: str = "NCHW", mode: str = "all") -> Value:
    """A leaky ReLU whose slope is a tensor: one for all, one for each channel, or one for each element of a sample."""
    check_choice("mode", mode, "all", "channel", "element")
    if mode == "channel":
        slope = prim.along(alpha, channel_axis(data_format, x.rank), x.rank)
    else:
        slope = prim.reshape(alpha, shape=x.shape[1:] if mode == "element" else ())
    return prim.where(x > 0, x, x * slope)


@composite
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return prim.where(x > 0, x, prim.expm1(x) * alpha)


@composite
def selu(x: Value, *, scale: float = 1.0507009873554805, alpha: float = 1.6732632423543772) -> Value:
    """`scale * elu(x)`, with constants that keep the variance at 1."""
    return elu(x, alpha=alpha) * scale


@composite
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    """`x` where it is positive, and `alpha * (exp(x / alpha) - 1)` elsewhere."""
    return prim.where(x > 0, x, prim.expm1(x / alpha) * alpha)


@rounded_once
@composite
def gelu(x: Value, *, approximate: bool = False) -> Value:
    """`x` times the normal distribution function of `x`, or times an approximation of that by `tanh`."""
    if approximate:
        return x * 0.5 * (prim.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)) + 1.0)
    return x * 0.5 * (prim.erf(x * math.sqrt(0.5)) + 1.0)


@composite
def sigmoid(x: Value) -> Value:
    """`1 / (1 + exp(-x))`."""
    return 1.0 / (prim.exp(-x) + 1.0)


@composite
def logsigmoid(x: Value) -> Value:
    """`log(sigmoid(x))`, which does not overflow."""
    # Zero takes the same side in both terms. With `minimum` and `abs` it would have no slope in either.
    is_negative = x < 0
    return prim.where(is_negative, x, 0) - prim.log1p(prim.exp(prim.where(is_negative, x, -x)))


@composite
def silu(x: Value) -> Value:
    """`x * sigmoid(x)`."""
    return x / (prim.exp(-x) + 1.0)


@composite
def swish(x: Value) -> Value:
    """Another name for `silu`."""
    return silu(x)


@composite
def softplus(x: Value, *, beta: float = 1.0, threshold: float = 20.0) -> Value:
    """`log(1 + exp(beta * x)) / beta`, or `x` itself where `beta * x` exceeds the threshold."""
    return prim.where(x * beta > threshold, x, prim.log1p(prim.exp(x * beta)) / beta)


@composite
def mish(x: Value, *, threshold: float = 20.0) -> Value:
    """`x * tanh(softplus(x))`."""
    return x * prim.tanh(softplus(x, threshold=threshold))


@composite
def softsign(x: Value) -> Value:
    """`x / (1 + abs(x))`."""
    return x / (prim.abs(x) + 1.0)


@composite
def hardsigmoid(x: Value, *, slope: float = 0.2, offset: float = 0.5) -> Value:
    """`slope * x + offset`, held between 0 and 1."""
    return prim.clamp(x * slope + offset, 0, 1)


@composite
def hardswish(x: Value) -> Value:
    """`x * relu6(x + 3) / 6`."""
    return prim.clamp(x + 3.0, 0, 6) * x / 6.0


@composite
def hardtanh(x: Value, *, t_min: float = 0.0, t_max: float = 24.0) -> Value:
    """`x` held between `t_min` and `t_max`."""
    return prim.clamp(x, t_min, t_max)


@composite
def hardshrink(x: Value, *, threshold: float = 0.5) -> Value:
    """0 within the threshold of 0, and `x` elsewhere."""
    return prim.where(prim.abs(x) <= threshold, 0, x)


@composite
def softshrink(x: Value, *, threshold: float = 0.5) -> Value:
    """`x` moved towards 0 by the threshold, but not past it."""
    return x - prim.clamp(x, -threshold, threshold)


@rounded_once
@composite
def tanh_shrink(x: Value) -> Value:
    """`x - tanh(x)`."""
    return x - prim.tanh(x)


@composite
def stanh(x: Value, *, scale_a: float = 0.67, scale_b: float = 1.7159) -> Value:
    """`scale_b * tanh(scale_a * x)`."""
    return prim.tanh(x * scale_a) * scale_b


@composite
def thresholded_relu(x: Value, *, threshold: float = 1.0, value: float = 0.0) -> Value:
    """`x` above the threshold, and `value` elsewhere."""
    return prim.where(x > threshold, x, value)


@composite
def soft_relu(x: Value, *, threshold: float = 40.0) -> Value:
    """`log(1 + exp(x))`, with `x` first held within the threshold of 0."""
    return prim.log1p(prim.exp(prim.clamp(x, -threshold, threshold)))


@composite
def maxout(x: Value, *, groups: int, axis: int = 1) -> Value:
    """The largest of each run of `groups` channels."""
    axis = prim.axis_of(axis, x.rank)
    shape = prim.with_size(x.shape, axis, x.shape[axis] // groups)
    runs = prim.reshape(x, shape=(*shape[: axis + 1], groups, *shape[axis + 1 :]))
    return prim.reshape(prim.reduce_max(runs, axes=(axis + 1,)), shape=shape)


@composite
def softmax(x: Value, *, axis: int = -1) -> Value:
    """Scale `exp(x)` so that it sums to one along `axis`."""
    logits, axes = _shifted(x, axis)
    powers = prim.exp(logits)
    return prim.convert(powers / prim.reduce_sum(powers, axes=axes), x.dtype)


@composite
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    """The logarithm of `softmax`, which does not underflow."""
    logits, axes = _shifted(x, axis)
    return prim.convert(logits - prim.log(prim.reduce_sum(prim.exp(logits), axes=axes)), x.dtype)


def _shifted(x: Value, axis: int) -> tuple[Value, tuple[int, ...]]:
    x, axes = widened(x), (prim.axis_of(axis, x.rank),)[: x.rank]
    return prim.maximum(x - prim.reduce_max(x, axes=axes), _LOWEST_LOGIT), axes
