"""Depthwise convolution over two axes, and the gradient of its weight.

Each is one `einsum` for each band of rows. Its inner loop runs along a whole row of pixels and their channels, and
multiplies and adds in one pass. A row of padding is never made or read, and on a low image most rows are padding.
"""

import collections
import functools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from ...ir.types import Array
from .memory import empty
from .windows import sliding

Ints = Sequence[int]
_FEW_CHANNELS = 32  # fewer make too short an inner loop on their own


def depthwise_conv(x: Array, weight: Array, size: Ints, **geometry: Ints) -> Array:
    channels, *window, _ = weight.shape
    height, width = size
    taps = empty((*window, width, channels), x.dtype)
    taps[...] = np.ascontiguousarray(weight.transpose(1, 2, 3, 0))
    result = empty((len(x), height, width, channels), x.dtype)
    reads_nothing = np.ones(height, bool)
    for rows, tap_rows, patches in _bands(x, window, size, **geometry):
        row = patches.shape[-2:]
        weights, out = taps.reshape(*window, *row)[tap_rows], result.reshape(len(x), height, *row)[:, rows]
        np.einsum("nhijwc,ijwc->nhwc", patches, weights, out=out)
        reads_nothing[rows] = False
    result[:, reads_nothing] = 0
    return result


def depthwise_weight_gradient(x: Array, g: Array, window: Ints, size: Ints, **geometry: Ints) -> Array:
    """For each tap and channel, the sum of `g` times what that tap reads of `x`."""
    g = np.ascontiguousarray(g)
    totals = np.zeros((*window, x.shape[-1]), x.dtype)
    for rows, tap_rows, patches in _bands(x, window, size, **geometry):
        factors = g.reshape(*g.shape[:2], *patches.shape[-2:])[:, rows]
        sums = np.einsum("nhijwc,nhwc->ijwc", patches, factors, out=empty(patches.shape[2:], x.dtype))
        by_pixel = sums.reshape(*sums.shape[:2], *g.shape[2:])
        totals[tap_rows] += np.einsum("ijwc->ijc", by_pixel)
    return totals


def _bands(
    x: Array, window: Ints, size: Ints, strides: Ints, padding: Ints, dilations: Ints, spread: Ints
) -> Iterator[tuple[slice, slice, Array]]:
    """Rows of the result, the rows of taps that they use, and what those read, as `[N, row, *tap, pixel, channel]`.

    Where that is faster, a whole row counts as one pixel with many channels.
    """
    images, height, _, channels = x.shape
    across = sliding(
        np.ascontiguousarray(x),
        window=(1, window[1]),
        size=(height, size[1]),
        strides=(1, strides[1]),
        padding=(0, padding[1]),
        dilations=(1, dilations[1]),
        spread=(1, spread[1]),
    )
    lines = across[:, :, :, 0].swapaxes(2, 3)
    if strides[1] == 1 or channels < _FEW_CHANNELS:
        lines = lines.reshape(images, height, window[1], 1, size[1] * channels)  # a copy, if a stride leaves gaps
    per_image, per_line, *within_line = lines.strides
    for band in _rows_read(height, window[0], size[0], strides[0], padding[0], dilations[0], spread[0]):
        rows, tap_rows, first_line, lines_per_row, lines_per_tap = band
        shape = (images, len(rows), len(tap_rows), *lines.shape[2:])
        steps = (per_image, per_line * lines_per_row, per_line * lines_per_tap, *within_line)
        yield _as_slice(rows), _as_slice(tap_rows), as_strided(lines[:, first_line:], shape, steps, writeable=False)


@functools.lru_cache(1024)
def _rows_read(
    height: int, taps: int, size: int, stride: int, padding: int, dilation: int, spread: int
) -> list[tuple[Ints, Ints, int, int, int]]:
    """Groups the result's rows by the taps that fall on a line of the input. Within a group all is evenly spaced.

    A group is its rows, its taps, the first line that it reads, and the lines from row to row and from tap to tap.
    """

    def place(row: int, tap: int) -> int:
        return row * stride + tap * dilation - padding

    groups = collections.defaultdict(list)
    for row in range(size):
        groups[tuple(tap for tap in range(taps) if place(row, tap) in range(0, height * spread, spread))].append(row)
    return [
        (rows, used, place(rows[0], used[0]) // spread, _gap(rows) * stride // spread, _gap(used) * dilation // spread)
        for used, rows in groups.items()
        if used
    ]


def _gap(places: Ints) -> int:
    return places[1] - places[0] if len(places) > 1 else 1


def _as_slice(places: Ints) -> slice:
    return slice(places[0], places[-1] + 1, _gap(places))
