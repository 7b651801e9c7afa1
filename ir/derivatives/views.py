"""Gradients of the primitives that move elements."""

import itertools
from collections.abc import Sequence

from .. import prim
from ..axes import inverse
from ..core import Value
from ..pd._common import positions, widened
from ..sizes import Size
from ._table import derivative, unbroadcast
from .shortcuts import product_of_other_updates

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
    return at(g * x) * product_of_other_updates(index, updates, axis=axis, size=x.shape[axis])


def _other_rows(g: Value, out: Value, x: Value, row: Value, index: Size) -> Value:
    cleared = prim.put_row(g, prim.full(0, shape=row.shape, dtype=g.dtype), index=index)
    return prim.slice(cleared, axis=0, start=0, size=x.shape[0])


def _own_row(g: Value, out: Value, x: Value, row: Value, index: Size) -> Value:
    return prim.reshape(prim.slice(g, axis=0, start=index, size=1), shape=g.shape[1:])


derivative(prim.put_row, x=_other_rows, row=_own_row)
derivative(prim.slice, x=_unslice)
derivative(prim.concat, xs=_unconcat)
derivative(prim.take, x=_untake)
derivative(prim.scatter, x=_scatter_base, updates=_scatter_updates)
derivative(prim.scatter_sum, updates=lambda g, out, index, axis, **_: prim.take(g, index, axis=axis))
