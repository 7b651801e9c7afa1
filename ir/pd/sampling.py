"""Reading images at positions that a tensor gives."""

import functools
import itertools

from .. import prim, sizes
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ..prim import Ints
from ..sizes import Size, product
from ..types import DType, TensorType
from ._common import check_choice, positions, rising_abs, round_to_even, widened
from ._places import flattened

# An index that is safe to read, whether it is the one that was asked for, and its weight.
_Tap = tuple[Value, Value, Value]


@composite
def affine_grid(input: Value, output_shape: Ints, *, align_corners: bool = True) -> Value:
    """Each matrix `[N, 2, 3]` or `[N, 3, 4]` applied to the positions of an image, scaled to [-1, 1]."""
    extents = prim.sizes_of(output_shape)[2:]
    axes, rank = len(extents), len(extents) + 2
    if axes not in (2, 3) or input.rank != 3:
        raise IrtoolError(f"{input.type} cannot make a grid of size {list(extents)}")
    theta = prim.conform(input, TensorType(input.dtype, (input.shape[0], axes, axes + 1)))

    def column(place: int) -> Value:
        return prim.reshape(prim.slice(theta, axis=2, start=place, size=1), shape=(theta.shape[0], *[1] * axes, axes))

    grid = column(axes)
    for axis, extent in enumerate(extents, 1):
        prim.require_at_least(extent, 1, f"cannot make a grid of size {list(extents)}")
        index = positions(extent, axis, rank, input.dtype) * 2.0
        scaled = index / sizes.maximum(extent - 1, 1) if align_corners else (index + 1.0) / extent
        grid = grid + (scaled - 1.0) * column(axes - axis)
    return grid


@composite
def grid_sample(
    x: Value, grid: Value, *, mode: str = "bilinear", padding_mode: str = "zeros", align_corners: bool = True
) -> Value:
    """The last axis of `grid` holds positions in [-1, 1], for the last axis of `x` first.

    Halfway between pixels, "nearest" takes the one further from 0, and "nearest_even" the even one, as Paddle 3.3 does.
    """
    check_choice("mode", mode, "bilinear", "nearest", "nearest_even")
    check_choice("padding_mode", padding_mode, "zeros", "border", "reflection")
    complaint, extents = f"cannot sample {x.type} at {grid.type}", x.shape[2:]
    if x.rank not in (4, 5) or grid.rank != x.rank:
        raise IrtoolError(complaint)
    prim.require_equal(grid.shape[-1], len(extents), complaint)
    batch = prim.require_equal(grid.shape[0], x.shape[0], complaint)
    taps = []
    for axis, extent in enumerate(extents):
        unit = prim.slice(widened(grid), axis=grid.rank - 1, start=len(extents) - 1 - axis, size=1)
        source = _source(unit, extent, padding_mode, align_corners)
        taps.append(_neighbours(source, extent) if mode == "bilinear" else [_nearest(source, extent, mode, x.rank)])
    pixels = flattened(prim.move_axis(widened(x), 1, -1), x.rank - 1)
    index_type = DType.i32 if sizes.at_least(2**31 - 1, product(pixels.shape)) else DType.i64
    terms = []
    for corner in itertools.product(*taps):
        row = positions(batch, 0, grid.rank, index_type)
        for (index, _, _), extent in zip(corner, extents):
            row = row * extent + prim.convert(index, index_type)
        read = prim.take(pixels, prim.reshape(row, shape=row.shape[:-1]), axis=0, checked=False)
        inside = functools.reduce(prim.bit_and, (inside for _, inside, _ in corner))
        terms.append(prim.where(inside, read * functools.reduce(prim.mul, (weight for _, _, weight in corner)), 0))
    return prim.move_axis(prim.convert(functools.reduce(prim.add, terms), x.dtype), -1, 1)


def _source(unit: Value, extent: Size, padding_mode: str, align_corners: bool) -> Value:
    span, margin = (extent - 1, 0.0) if align_corners else (extent, 0.5)
    source = (unit + 1.0) * 0.5 * span - margin
    if padding_mode == "reflection":
        period = sizes.maximum(2 * span, 1)
        folded = rising_abs(source + margin) % period
        source = prim.minimum(period - folded, folded) - margin
    if padding_mode == "zeros":
        return source
    # A position on the edge keeps its gradient, as in Paddle. `clamp` would take it away.
    return prim.where(source < 0, 0, prim.where(source > extent - 1, extent - 1, source))


def _neighbours(source: Value, extent: Size) -> list[_Tap]:
    low = prim.floor(source)
    return [_tap(low, low + 1.0 - source, extent), _tap(low + 1.0, source - low, extent)]


def _nearest(source: Value, extent: Size, mode: str, rank: int) -> _Tap:
    """In a volume, Paddle 2 asks whether a position is inside before it rounds it."""
    position = prim.round(source) if mode == "nearest" else round_to_even(source)
    if mode == "nearest" and rank == 5:
        position = prim.where((source >= 0) & (source <= extent - 1), position, -1)
    return _tap(position, prim.full(1, shape=(), dtype=source.dtype), extent)


def _tap(position: Value, weight: Value, extent: Size) -> _Tap:
    inside = (position >= 0) & (position <= extent - 1)
    return prim.cast(prim.where(inside, position, 0), dtype=DType.i32), inside, weight
