"""Pointwise kernels that avoid NumPy's slow loops on large tensors. They give the same bits as the plain ones.

Each is given an array `out` of the result's type, which may be an operand, and returns the result.
"""

import functools
import itertools
import math

import numpy as np

from ...ir.types import Array

# NumPy copies the operands to a buffer of this length unless its inner loop is at least as long.
_LONG_ROW = 8192


def binary(ufunc: np.ufunc, x: Array, y: Array, out: Array) -> Array:
    """An operand that repeats, as one for each channel does, is tiled so that the inner loop is long."""
    large, small = (x, y) if x.shape == out.shape else (y, x)
    is_fast = small.size == 1 and ufunc not in (np.maximum, np.minimum)  # the others have a loop for one number
    is_dense = large.shape == out.shape and large.flags.c_contiguous and out.flags.c_contiguous
    rows = _long_rows(large.shape, small.shape) if is_dense and not is_fast else None
    if rows is None:
        ufunc(x, y, out=out)
        return out
    outer, count, repeats, inner = rows
    tiled = small.reshape(outer, 1, inner).repeat(repeats, 1).reshape(outer, 1, -1)
    wide = large.reshape(outer, count, -1)
    operands = (wide, tiled) if large is x else (tiled, wide)
    ufunc(*operands, out=out.reshape(wide.shape))
    return out


@functools.lru_cache(1024)
def _long_rows(large: tuple[int, ...], small: tuple[int, ...]) -> tuple[int, int, int, int] | None:
    """`large` as `[outer, count, repeats, inner]`, if `small` is then `[outer, 1, 1, inner]` and tiling it pays."""
    small = (1,) * (len(large) - len(small)) + small
    stretched = [axis for axis in range(len(large)) if large[axis] != small[axis]]
    if not stretched:
        return None
    first, stop = stretched[0], stretched[-1] + 1
    outer, length, inner = math.prod(large[:first]), math.prod(large[first:stop]), math.prod(large[stop:])
    if math.prod(small[first:stop]) != 1 or inner >= _LONG_ROW or (inner == 1 and outer > 1):
        return None
    most = min(length // 4, 4 * _LONG_ROW // inner)  # the tiled operand stays small, and in the cache
    enough = min(math.ceil(_LONG_ROW / inner), most)
    candidates = itertools.chain(range(enough, most + 1), range(enough, 1, -1))
    repeats = next((each for each in candidates if each > 1 and length % each == 0), None)
    return None if repeats is None else (outer, length // repeats, repeats, inner)


def where(condition: Array, x: Array, y: Array, out: Array) -> Array:
    """NumPy branches for each element. To choose between a tensor and zero, multiply the tensor's bits by 0 or 1."""
    if _is_zero(x):
        condition, x, y = ~condition, y, x
    if not _is_zero(y):
        return np.where(condition, x, y)
    bits = f"u{x.itemsize}"
    np.multiply(x.view(bits), condition, out=out.view(bits))
    return out


def _is_zero(x: Array) -> bool:
    """-0.0 is not."""
    return x.ndim == 0 and not any(x.tobytes())
