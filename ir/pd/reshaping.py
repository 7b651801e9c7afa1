"""Ops that rearrange, join, split or repeat tensors."""

import itertools
from collections.abc import Sequence

from .. import prim, sizes
from ..core import Value
from ..errors import IrtoolError
from ..limits import unrolled
from ..opdef import composite
from ..prim import Int, Ints
from ..sizes import Size, product
from ..types import DType, format_shape
from ._common import channel_axis, check_choice, check_rank, if_equal, positions, repeated, spatial_axes
from ._stretching import stretched


@composite
def reshape(x: Value, shape: Ints) -> Value:
    """A size of 0 copies that of `x`, and one size of -1 takes what is left."""
    given = prim.sizes_of(shape)
    complaint = f"cannot reshape {x.type} to {format_shape(given)}"
    if given.count(-1) > 1 or any(isinstance(size, int) and size < -1 for size in given):
        raise IrtoolError(complaint)
    # Each choice is made by `maximum`, since a product of sums such as `if_equal` gives would be multiplied out.
    target = list(given)
    is_free: dict[int, Size] = {}  # 1 if the size turns out to be -1, and otherwise 0
    for axis, size in enumerate(given):
        if axis < x.rank and size in (0, x.shape[axis]):
            target[axis] = x.shape[axis]
        elif not isinstance(size, int) and not prim.assume_at_least(size, 1):
            prim.require_at_least(size, 0 if -1 in given else -1, complaint)
            copied = if_equal(size, 0, x.shape[axis], 0) if axis < x.rank else 0
            target[axis] = sizes.maximum(size, copied)
            is_free[axis] = sizes.maximum(-size, 0)
    if -1 in given:
        target[given.index(-1)] = x.numel // -product(target)
    elif any(free != 0 for free in is_free.values()):
        others = [sizes.maximum(size, is_free[axis]) if axis in is_free else size for axis, size in enumerate(target)]
        rest = x.numel // product(others)
        for axis, free in is_free.items():
            target[axis] = sizes.maximum(target[axis], free * rest)
    prim.require_equal(x.numel, product(target), complaint)
    return prim.reshape(x, shape=target)


@composite
def flatten(x: Value, *, start_axis: int = 1, stop_axis: int = 1) -> Value:
    """Merge the axes from `start_axis` to `stop_axis`, both included."""
    start, stop = prim.axis_of(start_axis, x.rank), prim.axis_of(stop_axis, x.rank) + 1
    if start >= stop:
        raise IrtoolError(f"cannot flatten from axis {start_axis} to axis {stop_axis}")
    return prim.reshape(x, shape=(*x.shape[:start], product(x.shape[start:stop]), *x.shape[stop:]))


@composite
def squeeze(x: Value, axis: Ints = ()) -> Value:
    """Drop the named axes that have size 1, or every such axis if none is named.

    The rank cannot wait for run time, so a symbolic size must be 1 if its axis is named, and must not be otherwise.
    """
    named = prim.axes_of(axis, x.rank)
    kept: list[Size] = []
    for each, size in enumerate(x.shape):
        if isinstance(size, int):
            kept += [size] if size != 1 or (named and each not in named) else []
        elif each in named:
            prim.require(size, "==", 1)
        else:
            if not named:
                prim.require(sizes.maximum(size - 1, 1 - size), ">=", 1)
            kept.append(size)
    return prim.reshape(x, shape=kept)


@composite
def unsqueeze(x: Value, axis: Ints) -> Value:
    """Insert axes of size 1, one after the other."""
    shape = list(x.shape)
    for each in prim.sizes_of(axis):
        shape.insert(prim.axis_of(each, len(shape) + 1), 1)
    return prim.reshape(x, shape=shape)


@composite
def transpose(x: Value, *, perm: Sequence[int]) -> Value:
    """Axis `i` of the result is axis `perm[i]` of `x`."""
    return prim.transpose(x, perm=prim.axes_of(perm, x.rank))


@composite
def concat(x: Sequence[Value], axis: Int = 0) -> Value:
    """Join tensors along an axis that they have."""
    if not x:
        raise IrtoolError("there is nothing to concatenate")
    return prim.concat(x, axis=prim.axis_of(axis, x[0].rank))


@composite
def stack(x: Sequence[Value], *, axis: int = 0) -> Value:
    """Join tensors along a new axis."""
    return concat([unsqueeze(each, (axis,)) for each in x], axis)


@composite
def split(x: Value, sections: Ints, axis: Int = 0) -> tuple[Value, ...]:
    """One section of -1 takes what is left."""
    axis, parts = prim.axis_of(axis, x.rank), list(prim.sizes_of(sections))
    complaint = f"cannot split axis {axis} of {x.type} into {parts}"
    if -1 in parts:
        parts[parts.index(-1)] = x.shape[axis] - sum(parts) - 1
    else:
        rest = x.shape[axis] - sum(sizes.maximum(size, 0) for size in parts)
        parts = [size if prim.assume_at_least(size, 0) else if_equal(size, -1, rest, size) for size in parts]
    prim.require_equal(sum(parts), x.shape[axis], complaint)
    for size in parts:
        prim.require_at_least(size, 0, complaint)
    starts = itertools.accumulate(parts, initial=0)
    return tuple(prim.slice(x, axis=axis, start=start, size=size) for start, size in zip(starts, parts))


@composite
def split_with_num(x: Value, axis: Int = 0, *, num: int) -> tuple[Value, ...]:
    """Cut an axis into `num` equal parts."""
    return split(x, [x.shape[prim.axis_of(axis, x.rank)] // num] * unrolled(num, "parts"), axis)


@composite
def unstack(x: Value, *, axis: int = 0, num: int) -> tuple[Value, ...]:
    """The `num` slices along an axis, without that axis."""
    return tuple(squeeze(part, (axis,)) for part in split(x, [1] * unrolled(num, "parts"), axis))


@composite
def expand(x: Value, shape: Ints) -> Value:
    """A size of -1 keeps that of `x`."""
    target = list(prim.sizes_of(shape))
    complaint = f"cannot expand {x.type} to {format_shape(tuple(target))}"
    for axis, size in enumerate(target):
        own = x.shape[axis - len(target)] if len(target) - axis <= x.rank else -1
        if not prim.assume_at_least(size, 0):
            prim.require_at_least(size, 0 if own == -1 else -1, complaint)
            target[axis] = own if size == -1 else sizes.maximum(size, sizes.maximum(-size, 0) * own)
    return prim.broadcast(stretched(x, target), shape=target)


@composite
def expand_as(x: Value, y: Value) -> Value:
    """`x`, broadcast to the shape of `y`."""
    return prim.broadcast(stretched(x, y.shape), shape=y.shape)


@composite
def tile(x: Value, repeat_times: Ints) -> Value:
    """Copies of all of `x`, as many along each axis as `repeat_times` says. The last axes are aligned."""
    times = prim.sizes_of(repeat_times)
    for count in times:
        prim.require_at_least(count, 0, f"cannot repeat a tensor {count} times")
    rank = max(x.rank, len(times))
    pairs = list(zip((1,) * (rank - len(times)) + times, (1,) * (rank - x.rank) + x.shape))
    spaced = prim.reshape(x, shape=[each for _, size in pairs for each in (1, size)])
    repeated = prim.broadcast(spaced, shape=[each for pair in pairs for each in pair])
    return prim.reshape(repeated, shape=[count * size for count, size in pairs])


@composite
def repeat_interleave(x: Value, *, repeats: int, axis: int = 0) -> Value:
    """Each slice along an axis, `repeats` times over."""
    return repeated(x, prim.axis_of(axis, x.rank), repeats)


@composite
def broadcast_tensors(input: Sequence[Value]) -> tuple[Value, ...]:
    """Each tensor in the shape that they all broadcast to."""
    shape = prim.broadcast_shapes([each.shape for each in input])
    return tuple(prim.broadcast(each, shape=shape) for each in input)


@composite
def meshgrid(inputs: Sequence[Value]) -> tuple[Value, ...]:
    """Vector `i` along axis `i`, in a shape that has an axis for each vector."""
    shape = [each.numel for each in inputs]
    return tuple(prim.broadcast(prim.along(x, axis, len(shape)), shape=shape) for axis, x in enumerate(inputs))


@composite
def flip(x: Value, *, axis: Sequence[int]) -> Value:
    """Reverse the order along some axes."""
    for each in sorted(set(prim.axes_of(axis, x.rank)))[: x.rank]:
        x = prim.slice(x, axis=each, start=x.shape[each] - 1, size=x.shape[each], step=-1)
    return x


@composite
def roll(x: Value, shifts: Ints, *, axis: Sequence[int] = ()) -> Value:
    """With no axis, the flattened tensor is rolled."""
    if not axis:
        return prim.reshape(roll(prim.reshape(x, shape=(x.numel,)), shifts, axis=(0,)), shape=x.shape)
    amounts = prim.sizes_of(shifts)
    if len(amounts) != len(axis):
        raise IrtoolError(f"{len(amounts)} shifts do not fit {len(axis)} axes")
    for each, shift in zip(prim.axes_of(axis, x.rank), amounts):
        size = x.shape[each]
        x = prim.take(x, (positions(size, 0, 1) - shift) % sizes.maximum(size, 1), axis=each, checked=False)
    return x


@composite
def pad(x: Value, pad_value: Value | float = 0.0, *, paddings: Sequence[int]) -> Value:
    """`paddings` holds the amounts before and after each axis."""
    if len(paddings) != 2 * x.rank:
        raise IrtoolError(f"the paddings {list(paddings)} do not fit {x.type}")
    if isinstance(pad_value, Value):
        inside = pad(prim.full(True, shape=x.shape, dtype=DType.bool), paddings=paddings)
        return prim.where(inside, pad(x, paddings=paddings), prim.convert(prim.reshape(pad_value, shape=()), x.dtype))
    for axis in range(x.rank):
        x = _pad_axis(x, axis, paddings[2 * axis], paddings[2 * axis + 1], "constant", pad_value)
    return x


@composite
def pad3d(
    x: Value, paddings: Ints, *, mode: str = "constant", pad_value: float = 0.0, data_format: str = "NCDHW"
) -> Value:
    """`paddings` runs from the last spatial axis to the first: left, right, top, bottom, front, back."""
    check_rank(x, 5)
    check_choice("mode", mode, "constant", "reflect", "replicate", "circular")
    amounts = prim.sizes_of(paddings)
    if len(amounts) != 6:
        raise IrtoolError(f"expected 6 paddings, not {len(amounts)}")
    for axis, before, after in zip(reversed(spatial_axes(data_format, 5)), amounts[::2], amounts[1::2]):
        x = _pad_axis(x, axis, before, after, mode, pad_value)
    return x


def _pad_axis(x: Value, axis: int, before: Size, after: Size, mode: str, value: float) -> Value:
    size = x.shape[axis]
    if before == after == 0:
        return x
    total = before + size + after
    prim.require_at_least(total, 0, f"cannot pad a size of {size} by {before} and {after}")
    if mode == "constant":  # a negative amount crops
        grown = [n if prim.assume_at_least(n, 0) else sizes.maximum(n, 0) for n in (before, after)]
        x = prim.pad(x, axis=axis, before=grown[0], after=grown[1], value=x.dtype.convert(value))
        return x if grown == [before, after] else prim.slice(x, axis=axis, start=grown[0] - before, size=total)
    for least in (1, before + 1, after + 1) if mode == "reflect" else (1,):
        prim.require_at_least(size, least, f"cannot pad a size of {size} by {before} and {after} in mode {mode}")
    index = positions(total, 0, 1) - before
    if mode == "reflect":
        index = (size - 1) - prim.abs((size - 1) - prim.abs(index))
    else:
        index = prim.clamp(index, 0, size - 1) if mode == "replicate" else index % size
    return prim.take(x, index, axis=axis, checked=False)


@composite
def pixel_shuffle(x: Value, *, upscale_factor: int = 1, data_format: str = "NCHW") -> Value:
    """Turn each run of `upscale_factor ** 2` channels into a square of pixels."""
    check_rank(x, 4)
    axis, factor = channel_axis(data_format, 4), upscale_factor
    x = prim.move_axis(x, axis, -1)
    batch, height, width, channels = x.shape
    x = prim.reshape(x, shape=(batch, height, width, channels // factor**2, factor, factor))
    x = prim.transpose(x, perm=(0, 1, 4, 2, 5, 3))
    return prim.move_axis(prim.reshape(x, shape=(batch, height * factor, width * factor, x.shape[-1])), -1, axis)


@composite
def pixel_unshuffle(x: Value, *, downscale_factor: int = 1, data_format: str = "NCHW") -> Value:
    """Turn each square of pixels into a run of channels. It undoes `pixel_shuffle`."""
    check_rank(x, 4)
    axis, factor = channel_axis(data_format, 4), downscale_factor
    x = prim.move_axis(x, axis, -1)
    batch, height, width, channels = x.shape
    x = prim.reshape(x, shape=(batch, height // factor, factor, width // factor, factor, channels))
    x = prim.transpose(x, perm=(0, 1, 3, 5, 2, 4))
    return prim.move_axis(prim.reshape(x, shape=(*x.shape[:3], channels * factor**2)), -1, axis)


@composite
def temporal_shift(x: Value, *, seg_num: int, shift_ratio: float = 0.25, data_format: str = "NCHW") -> Value:
    """In each clip of `seg_num` frames, a share of the channels comes from the frame before and one from the next."""
    axis = channel_axis(data_format, x.rank)
    clips = prim.reshape(x, shape=(x.shape[0] // seg_num, seg_num, *x.shape[1:]))
    padded = prim.pad(clips, axis=1, before=1, after=1)
    earlier, later = (prim.slice(padded, axis=1, start=start, size=seg_num) for start in (0, 2))
    share = prim.full(x.shape[axis], shape=(), dtype=DType.f32) * shift_ratio
    reached = positions(x.shape[axis], axis + 1, clips.rank, DType.f32) + 1.0
    shifted = prim.where(reached <= share, earlier, prim.where(reached <= share * 2.0, later, clips))
    return prim.reshape(shifted, shape=x.shape)


@composite
def channel_shuffle(x: Value, *, groups: int, data_format: str = "NCHW") -> Value:
    """Take a channel from each group in turn."""
    axis = channel_axis(data_format, x.rank)
    x = prim.move_axis(x, axis, -1)
    grouped = prim.reshape(x, shape=(*x.shape[:-1], groups, x.shape[-1] // groups))
    return prim.move_axis(prim.reshape(prim.move_axis(grouped, -1, -2), shape=x.shape), -1, axis)
