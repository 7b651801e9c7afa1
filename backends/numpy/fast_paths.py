"""Faster kernels for the primitives whose plain ones in `reference.py` are too slow for whole models."""

import math
from typing import Any

import numpy as np

from ...ir import prim
from ...ir.opdef import Kernel, OpDef
from ...ir.types import Array
from .depthwise import depthwise_conv
from .memory import empty
from .products import matmul
from .reference import KERNELS, widened
from .sums import reduce_sum
from .windows import sliding

_COLUMN_BYTES, _CACHED_ELEMENTS = 4 << 20, 1 << 14


def conv(x: Array, weight: Array, groups: int, **geometry: Any) -> Any:
    x, weight = widened(x), widened(weight)
    filters, *window, channels = weight.shape
    shape = (len(x), *geometry["size"], filters)
    if not math.prod(shape):
        return np.zeros(shape, x.dtype)
    if channels == 1 and filters == groups and len(window) == 2:
        return depthwise_conv(x, weight, **geometry)
    patches = sliding(x, window, **geometry)
    taps = math.prod(window)
    if taps == 1 and groups == 1:
        return matmul(patches.reshape(*shape[:-1], channels), weight.reshape(filters, channels))
    result = empty(shape, x.dtype)
    matrices = weight.reshape(groups, filters // groups, taps * channels)
    # im2col, a band of rows at a time so that the columns stay small.
    band = max(_COLUMN_BYTES // max(patches[:, :1].nbytes, 1), 1)
    for top in range(0, shape[1], band):
        target = result[:, top : top + band]
        grouped = patches[:, top : top + band].reshape(*target.shape[:-1], *window, groups, channels)
        rows = np.ascontiguousarray(np.moveaxis(grouped, -2, 0)).reshape(groups, math.prod(target.shape[:-1]), -1)
        target[...] = matmul(rows, matrices).transpose(1, 0, 2).reshape(target.shape)
    return result


def windows(x: Array, **geometry: Any) -> Array:
    view = sliding(x, **geometry)
    result = empty(view.shape, view.dtype)
    result[...] = view
    return result


# erf(x) / x as a ratio of polynomials in x * x, good to float32 until erf rounds to 1.
# At the reach it is just over 1, so that clipping gives exactly 1 from there on: gelu multiplies any error by x.
_ERF_REACH = 3.832506856900711
_ERF_TOP = (2.2905065861350646e-4, 3.4082910107109506e-3, 5.0955695062380861e-2, 0.18520832239976145, 1.128379143519084)
_ERF_BOTTOM = (
    -1.1791602954361697e-7, 2.3547966471313185e-5, 1.0179625278914885e-3, 1.4070470171167667e-2,
    0.11098505178285362, 0.49746925110067538, 1.0,
)  # fmt: skip


def erf(x: Array) -> Any:
    if x.dtype == "float64":
        return KERNELS[prim.erf](x)
    flat = widened(x).reshape(-1)
    result = np.empty_like(flat)
    for start in range(0, len(flat), _CACHED_ELEMENTS):
        part = np.clip(flat[start : start + _CACHED_ELEMENTS], -_ERF_REACH, _ERF_REACH)
        square = part * part
        ratio = part * _polynomial(_ERF_TOP, square) / _polynomial(_ERF_BOTTOM, square)
        np.clip(ratio, -1, 1, out=result[start : start + len(part)])
    return result.reshape(x.shape)


def _polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    total = np.full_like(x, coefficients[0])
    for coefficient in coefficients[1:]:
        total *= x
        total += coefficient
    return total


FAST_PATHS: dict[OpDef[..., Any], Kernel] = {
    prim.matmul: matmul,
    prim.conv: conv,
    prim.windows: windows,
    prim.reduce_sum: reduce_sum,
    prim.erf: erf,
}
