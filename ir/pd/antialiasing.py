"""Resizing with a filter that widens as the image shrinks, so that every pixel counts."""

from collections.abc import Callable, Sequence

from .. import prim, sizes
from ..core import Value
from ..opdef import composite
from ..prim import Ints
from ..types import FLOATS, DType
from ._common import check_choice, check_rank, positions, widened
from .resizing import CENTRED_ALWAYS, Resize, pixels_at


def _triangle(distance: Value) -> Value:
    return prim.maximum(1.0 - distance, 0)


def _cubic(distance: Value) -> Value:
    """Keys's kernel with a = -0.5, where the plain bicubic resize has -0.75."""
    near = (distance * 1.5 - 2.5) * distance * distance + 1.0
    far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * -0.5
    return prim.where(distance < 1, near, prim.where(distance < 2, far, 0))


# Each filter, and the distance at which it ends.
_FILTERS: dict[str, tuple[Callable[[Value], Value], int]] = {"bilinear": (_triangle, 1), "bicubic": (_cubic, 2)}


@composite
def interp_antialias(
    x: Value,
    size: Ints | None = None,
    scale: Sequence[float] | Value | None = None,
    *,
    data_format: str = "NCHW",
    interp_method: str = "bilinear",
    align_corners: bool = True,
) -> Value:
    """A bilinear or bicubic resize as Pillow does it. `align_corners` changes only the step through the input."""
    check_rank(x, 4)
    check_choice("interp_method", interp_method, *_FILTERS)
    prim.check_dtype("a resize with antialiasing", x.dtype, FLOATS)
    resize = Resize.of(interp_method, x, size, scale, data_format, align_corners, CENTRED_ALWAYS)
    if resize.targets == resize.extents:
        return x
    y = widened(x)
    for place in reversed(range(len(resize.axes))):
        y = _filtered(y, resize, place)
    return prim.convert(y, x.dtype)


def _filtered(x: Value, resize: Resize, place: int) -> Value:
    weight_at, radius = _FILTERS[resize.method]
    axis, extent, target = resize.axes[place], resize.extents[place], resize.targets[place]
    step = prim.convert(resize.step(place), x.dtype)
    stretch = prim.maximum(step, 1.0)
    centres = (positions(target, 0, 2, x.dtype) + 0.5) * step
    most_stretch = sizes.ceildiv(extent, sizes.maximum(target - int(resize.align_corners), 1))
    taps = prim.floor(centres - stretch * radius + 0.5) + positions(2 * radius * most_stretch + 1, 1, 2, x.dtype)
    is_inside = (taps >= 0) & (prim.cast(taps, dtype=DType.i32) < extent)
    weights = prim.where(is_inside, weight_at(prim.abs(taps + 0.5 - centres) / stretch), 0)
    total = prim.reduce_sum(weights, axes=(1,))
    weights = weights / prim.where(prim.eq(total, 0), 1, total)
    weights = prim.reshape(weights, shape=(*weights.shape, *[1] * (x.rank - axis - 1)))
    terms = prim.where(prim.eq(weights, 0), 0, pixels_at(x, axis, taps) * weights)  # an infinity stays near its place
    return prim.reshape(prim.reduce_sum(terms, axes=(axis + 1,)), shape=prim.with_size(x.shape, axis, target))
