"""Max pooling by a ratio that is not whole: B. Graham, "Fractional max-pooling" (2014)."""

import math
from collections.abc import Sequence

from .. import prim, sizes
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ..sizes import Size
from ..types import DType
from ._common import check_rank, positions, widened
from .indexing import take_along_axis
from .random import unit_draws
from .reduction import argmax


@composite
def fractional_max_pool2d(
    x: Value,
    key: Value | None = None,
    *,
    output_size: Sequence[int],
    kernel_size: Sequence[int] = (0, 0),
    random_u: float = 0.0,
) -> tuple[Value, Value]:
    """The maxima of unevenly spaced windows, and the first position of each within its flattened channel.

    `random_u`, between 0 and 1, shifts the windows; a `key` draws it instead. With a `kernel_size` of 0 they touch.
    """
    check_rank(x, 4)
    return _pooled(x, key, output_size, kernel_size, random_u)


@composite
def fractional_max_pool3d(
    x: Value,
    key: Value | None = None,
    *,
    output_size: Sequence[int],
    kernel_size: Sequence[int] = (0, 0, 0),
    random_u: float = 0.0,
) -> tuple[Value, Value]:
    """As `fractional_max_pool2d`, over three axes."""
    check_rank(x, 5)
    return _pooled(x, key, output_size, kernel_size, random_u)


def _pooled(
    x: Value, key: Value | None, counts: Sequence[int], kernel: Sequence[int], shift: float
) -> tuple[Value, Value]:
    extents = x.shape[2:]
    if not len(counts) == len(kernel) == len(extents) or min(counts) < 1 or min(kernel) < 0:
        raise IrtoolError(f"cannot pool {x.type} to {list(counts)} with the kernel size {list(kernel)}")
    if key is None and not 0 < shift < 1:
        raise IrtoolError(f"random_u must lie between 0 and 1, not {shift}")
    u = _single(shift) if key is None else unit_draws(key, (), DType.f32)
    # Each window's places in the flattened channel, as [*counts, *window].
    places, rank = prim.full(0, shape=(), dtype=DType.i32), len(extents)
    for axis, (extent, count, size) in enumerate(zip(extents, counts, kernel)):
        own = _windows(u, extent, count, size)
        shape = prim.with_size(prim.with_size([1] * 2 * rank, axis, count), rank + axis, own.shape[1])
        places = places * extent + prim.reshape(own, shape=shape)
    count, width = math.prod(counts), sizes.product(places.shape[rank:])
    channels = sizes.product(x.shape[:2])
    rows = prim.reshape(x, shape=(channels, sizes.product(extents)))
    read = prim.take(widened(rows), prim.reshape(places, shape=(count, width)), axis=1)
    within = argmax(prim.where(prim.eq(read, read), read, -math.inf), 2)  # Paddle passes over a NaN
    winners = prim.take(
        prim.reshape(places, shape=(count * width,)), positions(count, 1, 2, DType.i64) * width + within, axis=0
    )
    shape = (*x.shape[:2], *counts)
    return prim.reshape(take_along_axis(rows, winners, axis=1), shape=shape), prim.reshape(winners, shape=shape)


def _single(number: Size | float) -> Value:
    return prim.full(number, shape=(), dtype=DType.f32)


def _windows(u: Value, extent: Size, count: int, size: int) -> Value:
    """Each window's places along one axis. A short one repeats its last. As in Paddle, bounds round in float32."""
    prim.require_at_least(extent, size or count, f"cannot pool a size of {extent} to {count} with a kernel of {size}")
    gaps = count - 1 if size else count
    step = _single(extent - size) / float(gaps) if gaps else _single(0)
    if not size:  # this keeps the last window within the axis
        least = extent // count
        u = u * prim.minimum(_single(least + 2) / step - 1.0, _single(extent + 1 - least) / step - float(count - 1))

    def bound(index: Value) -> Value:
        return prim.cast((index + u) * step, dtype=DType.i32) - prim.cast(u * step, dtype=DType.i32)

    index = positions(count, 0, 2, DType.f32)
    start = bound(index)
    end = prim.minimum(start + size if size else bound(index + 1.0), extent)
    return prim.minimum(start + positions(size or extent // count + 2, 1, 2), end - 1)
