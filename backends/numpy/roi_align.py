"""`pd.roi_align`, taken whole: its decomposition passes over every box once for each sample of the largest.

The samples of a box form a grid, so their mean is two small matrix products with the part of the map that it covers.
"""

from typing import Any

import numpy as np

from ...ir.errors import IrtoolError
from ...ir.types import Array
from .reference import widened


def roi_align(
    x: Array,
    boxes: Array,
    boxes_num: Array,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
) -> Array:
    if len(boxes_num) != len(x) or boxes_num.min(initial=0) < 0 or boxes_num.sum() != len(boxes):
        raise IrtoolError(f"cannot divide {len(boxes)} boxes among {len(x)} images as {boxes_num.tolist()}")
    pixels = np.ascontiguousarray(widened(x).transpose(0, 2, 3, 1))
    left, top, right, bottom = (widened(boxes) * spatial_scale - 0.5 * aligned).T
    least, channels = -np.inf if aligned else 1, x.shape[1]
    down = _shares(top, np.maximum(bottom - top, least), pooled_height, sampling_ratio, x.shape[2])
    across = _shares(left, np.maximum(right - left, least), pooled_width, sampling_ratio, x.shape[3])
    result = np.empty((len(boxes), channels, pooled_height * pooled_width), pixels.dtype)
    for out, image, (rows, by_row), (columns, by_column) in zip(
        result, np.arange(len(x)).repeat(boxes_num), down, across
    ):
        part = pixels[image, rows, columns]
        bands = by_row @ part.reshape(len(part), -1)
        out[...] = (by_column @ bands.reshape(pooled_height, -1, channels)).reshape(-1, channels).T
    return result.reshape(len(boxes), channels, pooled_height, pooled_width)


def _shares(start: Array, length: Array, bins: int, sampling_ratio: int, extent: int) -> list[tuple[slice, Array]]:
    """For each box, the pixels that it reads along one axis and the share that each bin has of them."""
    size = length / bins
    counts = np.full_like(size, sampling_ratio) if sampling_ratio > 0 else np.ceil(size)
    box, sample = np.nonzero(np.arange(np.nanmax(counts, initial=0)) < counts[:, None])
    offsets = np.arange(bins, dtype=size.dtype)[:, None] + (sample.astype(size.dtype) + 0.5) / counts[box]
    places = start[box] + size[box] * offsets
    is_inside = (places >= -1) & (places <= extent)
    part, low = np.modf(np.where(is_inside, places.clip(0, extent - 1), 0))
    shares = np.zeros((len(start), bins, extent + 1), size.dtype)
    for step, share in enumerate([1 - part, part]):
        np.add.at(shares, (box, np.arange(bins)[:, None], low.astype(int) + step), share * is_inside)
    is_read: Any = shares[..., :-1].any(1)
    spans = map(slice, is_read.argmax(1), np.where(is_read.any(1), extent - is_read[:, ::-1].argmax(1), 1))
    return [(span, matrix[:, span] / count) for span, matrix, count in zip(spans, shares, counts)]
