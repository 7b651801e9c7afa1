"""The gradient of each primitive, and of the few composites whose bodies would give a worse one.

A rule takes the gradient `g` of the result `out`, and then the op's own arguments. Ties go as they do in Paddle.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from . import pd, prim
from .axes import inverse
from .core import Value
from .opdef import OpDef, as_tuple
from .pd._common import positions, widened
from .sizes import Size, product
from .types import DType

Rule = Callable[..., Any]
DERIVATIVES: dict[OpDef[..., Any], dict[str, Rule]] = {}


def derivative(definition: OpDef[..., Any], /, **rules: Rule) -> None:
    """Give an op a gradient: for each argument that has one, a function of `(g, out, **arguments)`."""
    DERIVATIVES[definition] = rules


def unbroadcast(g: Value, operand: Value) -> Value:
    spare = g.rank - operand.rank
    axes = [
        axis for axis, size in enumerate(g.shape) if size != 1 and (axis < spare or operand.shape[axis - spare] == 1)
    ]
    g = prim.reduce_sum(g, axes=axes) if axes else g
    return g if g.shape == operand.shape else prim.reshape(g, shape=operand.shape)


def _times(g: Value, slope: Value) -> Value:
    """The side of a `where` that is not taken may overflow, and must still contribute nothing."""
    return prim.where(prim.eq(g, 0), 0, g * slope)


def _slope(definition: OpDef[..., Any], slope: Callable[[Value, Value], Value]) -> None:
    derivative(definition, x=lambda g, out, x: _times(g, slope(x, out)))


def _tensor(x: Any, like: Value) -> Value:
    return x if isinstance(x, Value) else prim.full(x, shape=(), dtype=like.dtype)


_slope(prim.exp, lambda x, out: out)
_slope(prim.expm1, lambda x, out: out + 1.0)
_slope(prim.log, lambda x, out: 1.0 / x)
_slope(prim.log1p, lambda x, out: 1.0 / (x + 1.0))
_slope(prim.sqrt, lambda x, out: 0.5 / out)
_slope(prim.sin, lambda x, out: prim.cos(x))
_slope(prim.cos, lambda x, out: -prim.sin(x))
_slope(prim.tan, lambda x, out: out * out + 1.0)
_slope(prim.asin, lambda x, out: 1.0 / prim.sqrt(1.0 - x * x))
_slope(prim.acos, lambda x, out: -1.0 / prim.sqrt(1.0 - x * x))
_slope(prim.atan, lambda x, out: 1.0 / (x * x + 1.0))
_slope(prim.sinh, lambda x, out: prim.cosh(x))
_slope(prim.cosh, lambda x, out: prim.sinh(x))
_slope(prim.asinh, lambda x, out: 1.0 / prim.sqrt(x * x + 1.0))
_slope(prim.acosh, lambda x, out: 1.0 / prim.sqrt(x * x - 1.0))
_slope(prim.atanh, lambda x, out: 1.0 / (1.0 - x * x))
for _step in prim.floor, prim.ceil, prim.trunc, prim.round:
    derivative(_step)
derivative(prim.tanh, x=lambda g, out, x: g * (1.0 - out * out))
derivative(prim.erf, x=lambda g, out, x: g * (prim.exp(-(x * x)) * (2 / math.sqrt(math.pi))))
derivative(prim.neg, x=lambda g, out, x: -g)
derivative(prim.abs, x=lambda g, out, x: prim.where(x > 0, g, prim.where(x < 0, -g, 0)))
derivative(prim.cast, x=lambda g, out, x, dtype: prim.convert(g, x.dtype))
derivative(prim.add, x=lambda g, out, x, y: g, y=lambda g, out, x, y: g)
derivative(prim.sub, x=lambda g, out, x, y: g, y=lambda g, out, x, y: -g)
derivative(prim.mul, x=lambda g, out, x, y: g * y, y=lambda g, out, x, y: g * x)
derivative(
    prim.div,
    x=lambda g, out, x, y: _times(g, 1.0 / y) if isinstance(y, Value) else g / y,
    y=lambda g, out, x, y: _times(g, -out / y),
)
derivative(prim.mod, x=lambda g, out, x, y: g, y=lambda g, out, x, y: g * prim.round((out - x) / y))
derivative(
    prim.pow,
    x=lambda g, out, x, y: _times(g * y, prim.pow(x, y - 1)),
    y=lambda g, out, x, y: _times(g * out, prim.log(_tensor(x, y))),
)
derivative(
    prim.atan2,
    x=lambda g, out, x, y: _times(g, y / (x * x + y * y)),
    y=lambda g, out, x, y: _times(g, -x / (x * x + y * y)),
)
derivative(
    prim.maximum,
    x=lambda g, out, x, y: prim.where(prim.lt(y, x), g, 0),
    y=lambda g, out, x, y: prim.where(prim.lt(y, x), 0, g),
)
derivative(
    prim.minimum,
    x=lambda g, out, x, y: prim.where(prim.lt(x, y), g, 0),
    y=lambda g, out, x, y: prim.where(prim.lt(x, y), 0, g),
)
derivative(
    prim.where,
    x=lambda g, out, condition, x, y: prim.where(condition, g, 0),
    y=lambda g, out, condition, x, y: prim.where(condition, 0, g),
)

derivative(prim.reshape, x=lambda g, out, x, shape: prim.reshape(g, shape=x.shape))
derivative(prim.transpose, x=lambda g, out, x, perm: prim.transpose(g, perm=inverse(perm)))
derivative(prim.broadcast, x=lambda g, out, x, shape: unbroadcast(g, x))
derivative(prim.pad, x=lambda g, out, x, axis, before, **_: prim.slice(g, axis=axis, start=before, size=x.shape[axis]))


def _unslice(g: Value, out: Value, x: Value, axis: int, start: Size, size: Size, step: int) -> Value:
    extent = x.shape[axis]
    if step == 1:
        return prim.pad(g, axis=axis, before=start, after=extent - start - size)
    offset = (positions(extent, 0, 1) - start) * (1 if step > 0 else -1)
    place = offset // abs(step)
    was_taken = prim.eq(offset % abs(step), 0) & (place >= 0) & (place < size)
    return prim.take(
        prim.pad(g, axis=axis, before=0, after=1), prim.where(was_taken, place, size), axis=axis, checked=False
    )


def _unconcat(g: Value, out: Value, xs: Sequence[Value], axis: int) -> list[Value]:
    starts = itertools.accumulate((x.shape[axis] for x in xs), initial=0)
    return [prim.slice(g, axis=axis, start=start, size=x.shape[axis]) for start, x in zip(starts, xs)]


def _untake(g: Value, out: Value, x: Value, index: Value, axis: int, checked: bool) -> Value:
    return prim.convert(prim.scatter_sum(index, widened(g), axis=axis, size=x.shape[axis]), x.dtype)


def _scatter_base(g: Value, out: Value, x: Value, index: Value, updates: Value, axis: int, combine: str) -> Value:
    if combine == "add":
        return g
    factors = updates if combine == "mul" else prim.full(0, shape=updates.shape, dtype=g.dtype)
    return prim.scatter(g, index, factors, axis=axis, combine=combine)


def _scatter_updates(g: Value, out: Value, x: Value, index: Value, updates: Value, axis: int, combine: str) -> Value:
    def at(value: Value) -> Value:
        return prim.take(value, index, axis=axis)

    if combine == "add":
        return at(g)
    if combine == "set":
        order, last = prim.last_updates(index, x.shape[axis])
        wins = prim.eq(prim.take(last, index, axis=0), order)
        return prim.where(prim.reshape(wins, shape=(*wins.shape, *[1] * (x.rank - axis - 1))), at(g), 0)
    zero = prim.cast(prim.eq(updates, 0), dtype=g.dtype)
    others = at(prim.scatter(x, index, updates + zero, axis=axis, combine="mul")) / (updates + zero)
    zeros = at(prim.scatter(prim.full(0, shape=x.shape, dtype=g.dtype), index, zero, axis=axis))
    return prim.where(prim.eq(zeros, zero), at(g) * others, 0)


derivative(prim.slice, x=_unslice)
derivative(prim.concat, xs=_unconcat)
derivative(prim.take, x=_untake)
derivative(prim.scatter, x=_scatter_base, updates=_scatter_updates)
derivative(prim.scatter_sum, updates=lambda g, out, index, axis, **_: prim.take(g, index, axis=axis))


def _to_first_of_ties(g: Value, out: Value, x: Value, axes: Sequence[int]) -> Value:
    place = prim.full(0, shape=(), dtype=DType.i32)
    for axis in axes:
        place = place * x.shape[axis] + positions(x.shape[axis], axis, x.rank)
    first = prim.reduce_min(prim.where(prim.eq(x, out), place, 2**31 - 1), axes=axes)
    return prim.where(prim.eq(place, first), g, 0)


def _product_of_others(g: Value, out: Value, x: Value, axes: Sequence[int]) -> Value:
    zero = prim.cast(prim.eq(x, 0), dtype=g.dtype)
    others = prim.reduce_prod(x + zero, axes=axes) / (x + zero)
    return prim.where(prim.eq(prim.reduce_sum(zero, axes=axes), zero), g * others, 0)


def _uncumprod(g: Value, out: Value, x: Value, axis: int) -> Value:
    """Past the first zero nothing has an effect, and that zero's own gradient comes from making it a one."""
    zero = prim.cast(prim.eq(x, 0), dtype=g.dtype)
    seen = prim.cumsum(zero, axis=axis)
    first = zero * prim.cast(prim.eq(seen, 1), dtype=g.dtype)
    before, at_zero = (pd.cumsum(g * each, axis, reverse=True) for each in (out, prim.cumprod(x + first, axis=axis)))
    return prim.where(prim.eq(seen, 0), before / x, first * at_zero)


derivative(prim.reduce_sum, x=lambda g, out, x, axes: prim.broadcast(g, shape=x.shape))
derivative(prim.reduce_max, x=_to_first_of_ties)
derivative(prim.reduce_min, x=_to_first_of_ties)
derivative(prim.reduce_prod, x=_product_of_others)
derivative(prim.cumsum, x=lambda g, out, x, axis: pd.cumsum(g, axis, reverse=True))
derivative(prim.cumprod, x=_uncumprod)


def _flipped(x: Value) -> Value:
    return prim.move_axis(x, -1, -2)


def _matmul_right(g: Value, out: Value, x: Value, y: Value) -> Value:
    if y.rank == 2:
        g, x = (prim.reshape(each, shape=(product(each.shape[:-1]), each.shape[-1])) for each in (g, x))
    return prim.matmul(_flipped(g), _flipped(x))


def _reversed(x: Value, window: Sequence[Size], size: Sequence[Size], **geometry: Sequence[Any]) -> dict[str, Any]:
    """The geometry under which each element of `x` reads the outputs that read it, with the taps in reverse."""
    dilations, spread = (geometry.get(name, (1,) * len(window)) for name in ("dilations", "spread"))
    padding = [(k - 1) * d - before for k, d, before in zip(window, dilations, geometry["padding"])]
    return {
        "size": x.shape[1:-1],
        "strides": spread,
        "padding": padding,
        "dilations": dilations,
        "spread": geometry["strides"],
    }


def _conv_input(g: Value, out: Value, x: Value, weight: Value, groups: int, **geometry: Any) -> Value:
    filters, *window, channels = weight.shape
    taps = product(window)
    grouped = prim.reshape(weight, shape=(groups, filters // groups, taps, channels))
    grouped = prim.transpose(prim.slice(grouped, axis=2, start=taps - 1, size=taps, step=-1), perm=(0, 3, 2, 1))
    reverse = prim.reshape(grouped, shape=(groups * channels, *window, filters // groups))
    return prim.conv(g, reverse, groups=groups, **_reversed(x, window, **geometry))


def _conv_weight(g: Value, out: Value, x: Value, weight: Value, groups: int, **geometry: Any) -> Value:
    filters, *window, channels = (prim.static(size, "the shape of a filter") for size in weight.shape)
    pixels, taps = product(g.shape[:-1]), math.prod(window)
    patches = prim.reshape(prim.windows(x, window=window, **geometry), shape=(pixels, taps, groups, channels))
    if filters == groups and channels == 1:
        total = prim.reduce_sum(patches * prim.reshape(g, shape=(pixels, 1, groups, 1)), axes=(0,))
        return prim.reshape(prim.move_axis(total, 2, 0), shape=weight.shape)
    columns = prim.reshape(prim.transpose(patches, perm=(2, 1, 3, 0)), shape=(groups, taps * channels, pixels))
    rows = prim.move_axis(prim.reshape(g, shape=(pixels, groups, filters // groups)), 0, -1)
    return prim.reshape(prim.matmul(rows, columns), shape=weight.shape)


def _unpool(g: Value, out: Value, x: Value, combine: str, window: Sequence[int], **geometry: Any) -> Value:
    """The first of equal maxima takes the whole gradient."""
    taps, axis, ones = math.prod(window), x.rank - 1, (1,) * len(window)

    def by_tap(value: Value, fill: float, **placing: Any) -> Value:
        found = prim.windows(value, window=window, fill=fill, **placing)
        return prim.reshape(found, shape=(*found.shape[:axis], taps, found.shape[-1]))

    reverse, tap = _reversed(x, window, **geometry), positions(taps, axis, x.rank + 1)
    terms = by_tap(g, 0, **reverse)
    if combine == "max":
        wins = prim.eq(by_tap(x, math.nan, dilations=ones, spread=ones, **geometry), pd.unsqueeze(out, [axis]))
        first = prim.reshape(prim.reduce_min(prim.where(wins, tap, taps), axes=(axis,)), shape=out.shape)
        terms = prim.where(prim.eq(by_tap(first, taps, **reverse), (taps - 1) - tap), terms, 0)
    return prim.reshape(prim.reduce_sum(terms, axes=(axis,)), shape=x.shape)


derivative(prim.matmul, x=lambda g, out, x, y: prim.matmul(g, _flipped(y)), y=_matmul_right)
derivative(prim.conv, x=_conv_input, weight=_conv_weight)
derivative(prim.pool, x=_unpool)


def _kept(reduced: Value, x: Value, axis: prim.Ints) -> Value:
    """The result of a reduction of `x`, ready to broadcast against it."""
    axes = prim.axes_of(axis, x.rank) or range(x.rank)
    return prim.reshape(reduced, shape=[1 if each in axes else size for each, size in enumerate(x.shape)])


def _whole_for_each_tie(g: Value, out: Value, x: Value, axis: prim.Ints, keepdim: bool) -> Value:
    return prim.where(prim.eq(x, _kept(out, x, axis)), _kept(g, x, axis), 0)


def _shared_among_ties(g: Value, out: Value, x: Value, axis: prim.Ints, keepdim: bool) -> Value:
    wins = prim.cast(prim.eq(x, _kept(out, x, axis)), dtype=g.dtype)
    return wins * (_kept(g, x, axis) / pd.sum(wins, axis, keepdim=True))


def _direction(g: Value, out: Value, x: Value, axis: prim.Ints, keepdim: bool) -> Value:
    return x * _kept(g / prim.where(prim.eq(out, 0), 1, out), x, axis)


derivative(pd.max, x=_whole_for_each_tie)
derivative(pd.min, x=_whole_for_each_tie)
derivative(pd.frobenius_norm, x=_direction)
derivative(pd.sigmoid, x=lambda g, out, x: g * out * (1.0 - out))
derivative(pd.softmax, x=lambda g, out, x, axis: out * (g - pd.sum(g * out, [axis], keepdim=True)))
derivative(pd.log_softmax, x=lambda g, out, x, axis: g - prim.exp(out) * pd.sum(g, [axis], keepdim=True))
derivative(pd.amax, x=_shared_among_ties)
derivative(pd.amin, x=_shared_among_ties)
# Quantisation-aware training takes rounding to have a slope of one.
STRAIGHT_THROUGH = (
    pd.fake_quantize_dequantize_abs_max,
    pd.fake_channel_wise_quantize_dequantize_abs_max,
    pd.fake_quantize_dequantize_moving_average_abs_max,
)
for _quantizer in STRAIGHT_THROUGH:
    derivative(_quantizer, x=lambda g, out, **_: as_tuple(g)[0])
