"""Gradients of reductions and scans."""

from collections.abc import Sequence
from typing import Any

from .. import pd, prim
from ..core import Value
from ..pd._common import positions
from ..types import DType
from ._table import derivative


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
derivative(pd.amax, x=_shared_among_ties)
derivative(pd.amin, x=_shared_among_ties)


def _unlogcumsumexp(g: Value, out: Value, x: Value, reverse: bool, **options: Any) -> Value:
    """The terms are summed as logarithms, so those of each sign are summed apart."""

    def total(part: Value) -> Value:
        logs = pd.logcumsumexp(prim.log(prim.maximum(part, 0)) - out, reverse=not reverse, **options)
        return prim.exp(prim.reshape(logs, shape=x.shape) + x)

    return total(g) - total(-g)


derivative(pd.logcumsumexp, x=_unlogcumsumexp)
