"""Ops that divide a tensor by some measure of its size."""

import functools

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..limits import unrolled
from ..opdef import composite
from ._common import channel_axis, rising_abs
from ._places import flattened


@composite
def lrn(
    x: Value, *, n: int = 5, k: float = 2.0, alpha: float = 1e-4, beta: float = 0.75, data_format: str = "AnyLayout"
) -> tuple[Value, Value]:
    """Local response normalisation over `n` neighbouring channels, and the base of its divisor."""
    if n < 1:
        raise IrtoolError(f"cannot normalise over {n} channels")
    starts = range(unrolled(n, "neighbouring channels"))
    axis = channel_axis(data_format, x.rank)
    squares = prim.pad(x * x, axis=axis, before=(n - 1) // 2, after=n // 2)
    neighbours = (prim.slice(squares, axis=axis, start=start, size=x.shape[axis]) for start in starts)
    base = functools.reduce(prim.add, neighbours) * alpha + k
    return x * prim.pow(base, -beta), base


@composite
def renorm(x: Value, *, p: float, axis: int, max_norm: float) -> Value:
    """Shrink each slice along `axis` whose norm is above `max_norm`."""
    others = [each for each in range(x.rank) if each != prim.axis_of(axis, x.rank)]
    norms = prim.pow(prim.reduce_sum(prim.pow(rising_abs(x), p), axes=others), 1 / p)
    return x * prim.where(norms > max_norm, max_norm / norms, 1)


@composite
def spectral_norm(
    weight: Value, u: Value, v: Value, *, dim: int = 0, power_iters: int = 1, eps: float = 1e-12
) -> Value:
    """Divide by the largest singular value, as estimated by power iteration from `u` and `v`."""

    def unit(vector: Value) -> Value:
        return vector / (prim.sqrt(prim.reduce_sum(vector * vector, axes=(0, 1))) + eps)

    rows = flattened(prim.move_axis(weight, prim.axis_of(dim, weight.rank), 0))
    matrix = prim.reshape(rows, shape=(weight.shape[dim], v.numel))
    u, v = prim.along(u, 0, 2), prim.along(v, 1, 2)
    for _ in range(unrolled(power_iters, "iterations")):
        v = unit(prim.reduce_sum(matrix * u, axes=(0,)))
        u = unit(prim.reduce_sum(matrix * v, axes=(1,)))
    return weight / prim.reshape(prim.reduce_sum(matrix * u * v, axes=(0, 1)), shape=())
