"""Ops that give a copy of a tensor with some of its elements replaced."""

from collections.abc import Sequence

from .. import prim, sizes
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ..prim import Ints
from ..sizes import Size
from ..types import DType, Scalar
from ._common import positions
from ._slicing import Span, assigned_span


@composite
def set_value(
    x: Value,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    *,
    axes: Sequence[int],
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
    shape: Sequence[int] = (),
    values: Sequence[Scalar],
) -> Value:
    return set_value_with_tensor(
        x, prim.constant(values, shape=shape, dtype=x.dtype), starts, ends, steps,
        axes=axes, decrease_axes=decrease_axes, none_axes=none_axes,
    )  # fmt: skip


@composite
def set_value_with_tensor(
    x: Value,
    values: Value,
    starts: Ints,
    ends: Ints,
    steps: Ints,
    *,
    axes: Sequence[int],
    decrease_axes: Sequence[int] = (),
    none_axes: Sequence[int] = (),
) -> Value:
    """`x[starts:ends:steps] = values`. The slice lacks `decrease_axes`, and has a unit axis before each `none_axes`."""
    bounds = [prim.sizes_of(each) for each in (starts, ends, steps)]
    if any(len(each) != len(axes) for each in bounds):
        raise IrtoolError(f"the starts, ends and steps {[*map(list, bounds)]} do not fit {len(axes)} axes")
    spans = {axis: assigned_span(x.shape[axis], *rest) for axis, *rest in zip(prim.axes_of(axes, x.rank), *bounds)}
    if any(span.count == 0 for span in spans.values()):
        return x
    region = [spans[axis].count if axis in spans else size for axis, size in enumerate(x.shape)]
    values = _fitted(prim.convert(values, x.dtype), region, prim.axes_of(decrease_axes, x.rank), none_axes)
    inside = prim.full(True, shape=(1,) * x.rank, dtype=DType.bool)
    for axis, span in spans.items():
        offset = positions(x.shape[axis], axis, x.rank) - span.first
        place = offset // span.step
        hit = prim.eq(place * span.step, offset) & (place >= 0) & (place < span.count)
        inside = inside & hit
        if values.shape[axis] != 1:
            values = _spread(values, axis, span, prim.where(hit, place, span.count))
    return prim.conform(prim.where(inside, values, x), x.type)


def _fitted(values: Value, region: Sequence[Size], dropped: Sequence[int], added: Sequence[int]) -> Value:
    """`values` with one axis for each of the region's, whose size is either the region's or 1."""
    complaint = f"cannot assign {values.type} to a slice of shape {list(region)}"
    visible: list[int | None] = []
    for axis in range(len(region)):
        visible += [None] * sum(each == axis for each in added) + ([] if axis in dropped else [axis])
    visible += [None] * sum(each >= len(region) for each in added)
    shape: list[Size] = [1] * len(region)
    for size, target in zip(values.shape[::-1], [*visible[::-1], *[None] * values.rank]):
        if target is None:
            prim.require_equal(size, 1, complaint)
        elif size != 1:
            shape[target] = prim.require_equal(size, region[target], complaint)
    return prim.reshape(values, shape=shape)


def _spread(values: Value, axis: int, span: Span, source: Value) -> Value:
    """Each element of `values` at its place along the whole axis. Where `source` is past the end, nothing is."""
    after = source.numel - span.first - values.shape[axis]
    if span.step == 1 and sizes.at_least(span.first, 0) and sizes.at_least(after, 0):
        return prim.pad(values, axis=axis, before=span.first, after=after)
    padded = prim.pad(values, axis=axis, before=0, after=1)
    return prim.take(padded, prim.reshape(source, shape=(source.numel,)), axis=axis, checked=False)
