"""Gradients of reductions and scans."""

from collections.abc import Sequence

from .. import pd, prim
from ..core import Value
from ..pd._common import positions
from ..types import DType
from ._table import derivative
from .shortcuts import product_of_others, uncumprod, unlogcumsumexp


def _to_first_of_ties(g: Value, out: Value, x: Value, axes: Sequence[int]) -> Value:
    place = prim.full(0, shape=(), dtype=DType.i32)
    for axis in axes:
        place = place * x.shape[axis] + positions(x.shape[axis], axis, x.rank)
    first = prim.reduce_min(prim.where(prim.eq(x, out), place, 2**31 - 1), axes=axes)
    return prim.where(prim.eq(place, first), g, 0)


derivative(prim.reduce_sum, x=lambda g, out, x, axes: prim.broadcast(g, shape=x.shape))
derivative(prim.reduce_max, x=_to_first_of_ties)
derivative(prim.reduce_min, x=_to_first_of_ties)
derivative(prim.reduce_prod, x=lambda g, out, x, axes: g * product_of_others(x, axes=axes))
derivative(prim.cumsum, x=lambda g, out, x, axis: pd.cumsum(g, axis, reverse=True))
derivative(prim.cumprod, x=lambda g, out, x, axis: uncumprod(g, x, axis=axis))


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
derivative(pd.logcumsumexp, x=lambda g, out, x, **options: unlogcumsumexp(g, x, **options))
