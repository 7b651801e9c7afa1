"""Sums down the outer axes of a tensor, such as the statistics and gradients of each channel.

NumPy would add one short row at a time, which is slow, and in float32 loses digits. Here the rows are cut into a few
slabs, which are added as whole vectors. What is left is small, and is summed in float64.
"""

import math
from collections.abc import Sequence

import numpy as np

from ...ir import prim
from ...ir.types import Array
from .reference import KERNELS

_SLABS = 32
_FEW_ELEMENTS = 4096


def reduce_sum(x: Array, axes: tuple[int, ...]) -> Array:
    layout = _layout(x, axes)
    if layout is None:
        return np.asarray(KERNELS[prim.reduce_sum](x, axes))
    slabs, rest = _cut(np.ascontiguousarray(x).reshape(layout))
    return _sum_of_rows(_joined(np.add.reduce(slabs, 1), rest)).reshape(_reduced(x.shape, axes))


def sum_of_products(x: Array, y: Array, axes: tuple[int, ...]) -> Array:
    """The sum of `x * y`, which have one shape, without storing that product."""
    layout = _layout(x, axes)
    if layout is None:
        return reduce_sum(x * y, axes)
    (x_slabs, x_rest), (y_slabs, y_rest) = (_cut(np.ascontiguousarray(each).reshape(layout)) for each in (x, y))
    rows = _joined(np.einsum("osk,osk->ok", x_slabs, y_slabs), x_rest * y_rest)
    return _sum_of_rows(rows).reshape(_reduced(x.shape, axes))


def _layout(x: Array, axes: Sequence[int]) -> tuple[int, int, int] | None:
    """The sizes before, along and after the summed axes, or `None` if the plain kernel suits this sum."""
    if x.size <= _FEW_ELEMENTS or x.dtype not in ("float32", "float64") or not axes:
        return None
    first, stop = axes[0], axes[-1] + 1
    outer, rows, inner = math.prod(x.shape[:first]), math.prod(x.shape[first:stop]), math.prod(x.shape[stop:])
    are_neighbours = stop - first == len(axes)
    return (outer, rows, inner) if are_neighbours and inner > 1 else None


def _sum_of_rows(x: Array) -> Array:
    return np.asarray(np.einsum("ori->oi", x.astype("float64")))


def _cut(x: Array) -> tuple[Array, Array]:
    """The rows of `[outer, rows, inner]` as equal slabs, each of them flat; and the rows that are left over."""
    outer, rows, _ = x.shape
    slabs = min(rows, _SLABS)
    whole = rows - rows % slabs
    return x[:, :whole].reshape(outer, slabs, -1), x[:, whole:]


def _joined(slab: Array, rest: Array) -> Array:
    outer, count, inner = rest.shape
    rows = slab.reshape(outer, -1, inner)
    return np.concatenate([rows, rest], 1) if count else rows


def _reduced(shape: Sequence[int], axes: Sequence[int]) -> list[int]:
    return [1 if axis in axes else size for axis, size in enumerate(shape)]
