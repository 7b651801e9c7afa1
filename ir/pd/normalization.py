"""Normalisation layers and dropout."""

from collections.abc import Iterable

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ..sizes import product
from ..types import DType
from ._common import channel_axis, check_choice, scalar, widened
from .random import unit_draws


@composite
def batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    momentum: float = 0.9,
    use_global_stats: bool = False,
) -> Value:
    """Normalise by stored statistics, as one multiplication and one addition that can fold into a weight.

    In train mode it becomes `batch_norm_` with this `momentum`, unless `use_global_stats` freezes it.
    """
    axis = channel_axis(data_format, x.rank)
    prim.require_equal(mean.numel, x.shape[axis], f"the statistics {mean.type} do not fit {x.type}")
    factor = 1.0 / prim.sqrt(widened(variance) + epsilon)
    factor = factor if scale is None else factor * widened(scale)
    shift = -(widened(mean) * factor) if bias is None else widened(bias) - widened(mean) * factor
    return _per_channel(widened(x), factor, shift, axis, x)


@composite
def batch_norm_(
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    momentum: Value | float = 0.9,
    *,
    epsilon: float = 1e-5,
    data_format: str = "NCHW",
    trainable_statistics: bool = False,
) -> tuple[Value, Value, Value]:
    """Normalise by the batch's own statistics, and move the stored ones towards those. The variance is biased.

    In eval mode it becomes `batch_norm`, unless it has `trainable_statistics`.
    """
    axis = channel_axis(data_format, x.rank)
    centre, centred, spread = batch_statistics(x, axis)
    factor = _per_channel(1.0 / prim.sqrt(spread + epsilon), scale, None, axis, spread)
    y = _per_channel(centred * factor, None, bias, axis, x)

    def moved(stored: Value, now: Value) -> Value:
        kept = share_kept(momentum, stored)
        return stored * kept + prim.convert(prim.reshape(now, shape=stored.shape), stored.dtype) * (1.0 - kept)

    return y, moved(mean, centre), moved(variance, spread)


def share_kept(momentum: Value | float, stored: Value) -> Value | float:
    """The momentum, ready to multiply a stored statistic."""
    return prim.convert(prim.reshape(momentum, shape=()), stored.dtype) if isinstance(momentum, Value) else momentum


def batch_statistics(x: Value, axis: int) -> tuple[Value, Value, Value]:
    """The mean of each channel, `x` less that mean, and the biased variance. All have the rank of `x`."""
    axes, count = tuple(each for each in range(x.rank) if each != axis), x.numel // x.shape[axis]
    wide = widened(x)
    centre = prim.reduce_sum(wide, axes=axes) / count
    centred = wide - centre
    return centre, centred, prim.reduce_sum(centred * centred, axes=axes) / count


@composite
def layer_norm(
    x: Value, scale: Value | None, bias: Value | None, *, epsilon: float = 1e-5, begin_norm_axis: int = 1
) -> Value:
    """Standardise over the axes from `begin_norm_axis` on, then scale and shift each element."""
    first = prim.axis_of(begin_norm_axis, x.rank)
    y = _standardised(x, range(first, x.rank), epsilon)
    if scale is not None:
        y = y * prim.reshape(widened(scale), shape=x.shape[first:])
    if bias is not None:
        y = y + prim.reshape(widened(bias), shape=x.shape[first:])
    return prim.convert(y, x.dtype)


@composite
def group_norm(
    x: Value, scale: Value | None, bias: Value | None, *, epsilon: float = 1e-5, groups: int, data_format: str = "NCHW"
) -> Value:
    """Standardise each group of channels of each sample, then scale and shift each channel."""
    axis = channel_axis(data_format, x.rank)
    if groups < 1:
        raise IrtoolError(f"cannot normalise in {groups} groups")
    grouped = prim.reshape(x, shape=(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))
    y = _standardised(grouped, (each for each in range(1, grouped.rank) if each != axis), epsilon)
    return _per_channel(prim.reshape(y, shape=x.shape), scale, bias, axis, x)


@composite
def instance_norm(x: Value, scale: Value | None, bias: Value | None, *, epsilon: float = 1e-5) -> Value:
    """Standardise each channel of each sample, then scale and shift it."""
    return _per_channel(_standardised(x, range(2, x.rank), epsilon), scale, bias, channel_axis("NCHW", x.rank), x)


@composite
def norm(x: Value, *, axis: int, epsilon: float = 1e-10) -> Value:
    """Scale to unit length along `axis`."""
    return x / prim.sqrt(prim.reduce_sum(x * x, axes=(prim.axis_of(axis, x.rank),)) + epsilon)


@composite
def affine_channel(x: Value, scale: Value, bias: Value, *, data_layout: str = "NCHW") -> Value:
    """Scale and shift each channel."""
    return _per_channel(widened(x), scale, bias, channel_axis(data_layout, x.rank), x)


@composite
def dropout(x: Value, p: Value | float = 0.5, key: Value | None = None, *, mode: str = "downgrade_in_infer") -> Value:
    """As in training if it has a `key`, and otherwise as at inference."""
    check_choice("mode", mode, "downgrade_in_infer", "upscale_in_train")
    if not isinstance(p, Value) and not 0 <= p <= 1:
        raise IrtoolError(f"cannot drop elements with a probability of {p}")
    share = 1.0 - (prim.convert(prim.reshape(p, shape=()), x.dtype) if isinstance(p, Value) else p)
    if key is None:
        return x if mode == "upscale_in_train" else x * share
    stays = unit_draws(key, x.shape, DType.f32) > scalar(p, DType.f32)
    return prim.where(stays, x / share if mode == "upscale_in_train" else x, 0)


def _standardised(x: Value, over: Iterable[int], epsilon: float) -> Value:
    x, axes = widened(x), tuple(over)
    count = product(x.shape[axis] for axis in axes)
    centred = x - prim.reduce_sum(x, axes=axes) / count
    return centred * (1.0 / prim.sqrt(prim.reduce_sum(centred * centred, axes=axes) / count + epsilon))


def _per_channel(y: Value, scale: Value | None, bias: Value | None, axis: int, like: Value) -> Value:
    if scale is not None:
        y = y * prim.along(widened(scale), axis, y.rank)
    if bias is not None:
        y = y + prim.along(widened(bias), axis, y.rank)
    return prim.convert(y, like.dtype)
