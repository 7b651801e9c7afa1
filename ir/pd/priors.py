"""The boxes that a detector starts from: the same few at each position of a feature map, as `[H, W, count, 4]`.

Each op returns the boxes, and a tensor of their shape that repeats the variances.
"""

import math
from collections.abc import Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..limits import unrolled
from ..opdef import composite
from ..sizes import Expr, Size
from ..types import DType
from ._common import check_rank, positions


def _corners(x: Value, y: Value | Size | float) -> Value:
    """`x, y, x, y` along the last axis."""
    return prim.where(prim.eq(positions(4, 0, 1) % 2, 0), x, y)


def _table(rows: Sequence[Sequence[float]], dtype: DType) -> Value:
    return prim.constant([number for row in rows for number in row], shape=(len(rows), 4), dtype=dtype)


def _reaches(extents: Sequence[tuple[float, float]], dtype: DType) -> Value:
    """From the centre to the corners of boxes with these widths and heights."""
    return _table([(-w / 2, -h / 2, w / 2, h / 2) for w, h in extents], dtype)


def _pair(x: Size | float, y: Size | float, dtype: DType) -> Value:
    return _corners(prim.full(x, shape=(), dtype=dtype), y)


def _cells(input: Value) -> Value:
    check_rank(input, 4)
    return _corners(positions(input.shape[3], 1, 4, input.dtype), positions(input.shape[2], 0, 4, input.dtype))


def _extent(x: Value, dtype: DType) -> Value:
    check_rank(x, 4)
    return _pair(x.shape[3], x.shape[2], dtype)


def _steps(input: Value, image: Value, step_w: float, step_h: float) -> Value:
    if step_w and step_h:
        return _pair(step_w, step_h, input.dtype)
    return _extent(image, input.dtype) / _extent(input, input.dtype)


def _with_variances(boxes: Value, variances: Sequence[float]) -> tuple[Value, Value]:
    if len(variances) != 4:
        raise IrtoolError(f"a box has 4 variances, not {len(variances)}")
    return boxes, prim.broadcast(_table([variances], boxes.dtype), shape=boxes.shape)


def _check_positive(**lists: Sequence[float]) -> None:
    for name, numbers in lists.items():
        if min(numbers, default=1) <= 0:
            raise IrtoolError(f"{name} must be positive, not {list(numbers)}")


@composite
def prior_box(
    input: Value,
    image: Value,
    *,
    min_sizes: Sequence[float],
    max_sizes: Sequence[float] = (),
    aspect_ratios: Sequence[float] = (),
    variances: Sequence[float] = (),
    flip: bool = True,
    clip: bool = True,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
    min_max_aspect_ratios_order: bool = False,
) -> tuple[Value, Value]:
    """SSD's boxes, as fractions of the image."""
    _check_positive(min_sizes=min_sizes, max_sizes=max_sizes, aspect_ratios=aspect_ratios)
    if max_sizes and len(max_sizes) != len(min_sizes):
        raise IrtoolError(f"{len(max_sizes)} max_sizes do not pair with {len(min_sizes)} min_sizes")
    ratios = [1.0]
    for ratio in aspect_ratios:
        if all(abs(ratio - known) >= 1e-6 for known in ratios):
            ratios += [ratio, 1 / ratio] if flip else [ratio]
    extents = []
    for place, size in enumerate(min_sizes):
        shapes = [(size * math.sqrt(ratio), size / math.sqrt(ratio)) for ratio in ratios]
        if max_sizes:
            side = math.sqrt(size * max_sizes[place])
            shapes.insert(1 if min_max_aspect_ratios_order else len(shapes), (side, side))
        extents += shapes
    centres = (_cells(input) + offset) * _steps(input, image, step_w, step_h)
    boxes = (centres + _reaches(extents, input.dtype)) / _extent(image, input.dtype)
    return _with_variances(prim.clamp(boxes, 0.0, 1.0) if clip else boxes, variances)


@composite
def density_prior_box(
    input: Value,
    image: Value,
    *,
    variances: Sequence[float],
    fixed_sizes: Sequence[float] = (),
    fixed_ratios: Sequence[float] = (),
    densities: Sequence[int] = (),
    clip: bool = True,
    flatten_to_2d: bool = False,
    step_w: float = 0.0,
    step_h: float = 0.0,
    offset: float = 0.5,
) -> tuple[Value, Value]:
    """Each box is repeated on a `density` by `density` grid within its cell, whole pixels apart."""
    _check_positive(fixed_sizes=fixed_sizes, fixed_ratios=fixed_ratios, densities=densities)
    if len(densities) != len(fixed_sizes):
        raise IrtoolError(f"{len(densities)} densities do not pair with {len(fixed_sizes)} fixed_sizes")
    unrolled(len(fixed_ratios) * sum(density**2 for density in densities), "boxes in each cell")
    extents, places, divisions = [], [], []
    for size, density in zip(fixed_sizes, densities):
        for ratio in fixed_ratios:
            extents += [(size * math.sqrt(ratio), size / math.sqrt(ratio))] * density**2
            places += [(x + 0.5, y + 0.5) * 2 for y in range(density) for x in range(density)]
            divisions += [(density,) * 4] * density**2
    dtype, steps = input.dtype, _steps(input, image, step_w, step_h)
    cell = prim.floor(prim.reduce_sum(prim.slice(steps, axis=0, start=0, size=2), axes=[0]) * 0.5)
    shifts = prim.floor(cell / _table(divisions, dtype)) * _table(places, dtype) - cell * 0.5
    boxes = ((_cells(input) + offset) * steps + shifts + _reaches(extents, dtype)) / _extent(image, dtype)
    if clip:
        boxes = prim.clamp(boxes, 0.0, 1.0)
    else:  # even so, each corner is clipped on its own side
        boxes = prim.where(positions(4, 0, 1) < 2, prim.maximum(boxes, 0.0), prim.minimum(boxes, 1.0))
    return _with_variances(prim.reshape(boxes, shape=(boxes.numel // 4, 4)) if flatten_to_2d else boxes, variances)


@composite
def anchor_generator(
    input: Value,
    *,
    anchor_sizes: Sequence[float],
    aspect_ratios: Sequence[float],
    variances: Sequence[float],
    stride: Sequence[float] = (16.0, 16.0),
    offset: float = 0.5,
) -> tuple[Value, Value]:
    """Faster R-CNN's boxes, in pixels with both ends included."""
    _check_positive(anchor_sizes=anchor_sizes, aspect_ratios=aspect_ratios, stride=stride)
    if len(stride) != 2:
        raise IrtoolError(f"stride must be a width and a height, not {list(stride)}")

    def whole(number: float) -> int:
        rounded = input.dtype.convert(number)  # 5 * 0.7 is a half only in float32
        assert not isinstance(rounded, Expr)
        return math.floor(rounded + 0.5)

    extents = []
    for ratio in aspect_ratios:
        width = whole(math.sqrt(stride[0] * stride[1] / ratio))
        height = whole(width * ratio)
        extents += [(size / stride[0] * width - 1, size / stride[1] * height - 1) for size in anchor_sizes]
    steps = _pair(stride[0], stride[1], input.dtype)
    centres = _cells(input) * steps + (steps - 1.0) * offset
    return _with_variances(centres + _reaches(extents, input.dtype), variances)
