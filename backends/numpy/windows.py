"""Sliding windows as views, which copy nothing but the padding."""

from collections.abc import Sequence
from typing import Any

from numpy.lib.stride_tricks import as_strided

from ...ir.types import Array
from .reference import padded


def sliding(x: Array, window: Sequence[int], *, fill: float = 0, **geometry: Any) -> Array:
    """What `prim.windows` gives, as a read-only view in which the windows overlap."""
    canvas = padded(x, fill, window, **geometry)
    per_image, *per_pixel, per_channel = canvas.strides
    per_window = [step * stride for step, stride in zip(per_pixel, geometry["strides"])]
    per_tap = [step * dilation for step, dilation in zip(per_pixel, geometry["dilations"])]
    shape = (len(x), *geometry["size"], *window, x.shape[-1])
    return as_strided(canvas, shape, (per_image, *per_window, *per_tap, per_channel), writeable=False)
