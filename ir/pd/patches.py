"""Ops that cut a tensor into windows, or put windows back together."""

from collections.abc import Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..opdef import Family, OpDef, composite
from ..prim import Ints
from ..sizes import Size, product
from ..types import DType
from ._common import check_choice, check_rank, positions
from ._places import checked, flattened


def _taps(extent: Size, window: Size, stride: int, dilation: int = 1) -> Value:
    """`[window, windows]`: the position that each tap of each window covers."""
    reach, complaint = (window - 1) * dilation + 1, f"cannot slide a window of {window} by {stride} over {extent}"
    for larger, smaller in (extent, reach), (window, 1), (min(stride, dilation), 1):
        prim.require_at_least(larger, smaller, complaint)
    return positions(window, 0, 2) * dilation + positions((extent - reach) // stride + 1, 1, 2) * stride


def _check_geometry(paddings: Sequence[int], *pairs: Sequence[int]) -> None:
    if len(paddings) != 4 or any(len(pair) != 2 for pair in pairs):
        raise IrtoolError("a patch needs 4 paddings, and 2 each of its sizes, strides and dilations")


@composite
def unfold(
    x: Value, *, kernel_sizes: Sequence[int], strides: Sequence[int], paddings: Sequence[int], dilations: Sequence[int]
) -> Value:
    """`[N, C * taps, windows]`. The paddings are top, left, bottom, right."""
    check_rank(x, 4)
    _check_geometry(paddings, kernel_sizes, strides, dilations)
    for place in 1, 0:
        x = prim.pad(x, axis=2 + place, before=paddings[place], after=paddings[2 + place])
        taps = _taps(x.shape[2 + place], kernel_sizes[place], strides[place], dilations[place])
        x = prim.take(x, taps, axis=2 + place, checked=False)
    x = prim.transpose(x, perm=(0, 1, 2, 4, 3, 5))
    return prim.reshape(x, shape=(x.shape[0], product(x.shape[1:4]), product(x.shape[4:])))


@composite
def fold(
    x: Value,
    *,
    output_sizes: Sequence[int],
    kernel_sizes: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> Value:
    """The reverse of `unfold`, adding where windows overlap."""
    check_rank(x, 3)
    _check_geometry(paddings, output_sizes, kernel_sizes, strides, dilations)
    extents = [size + before + after for size, before, after in zip(output_sizes, paddings, paddings[2:])]
    taps = list(map(_taps, extents, kernel_sizes, strides, dilations))
    channels = x.shape[1] // product(kernel_sizes)
    x = prim.reshape(x, shape=(x.shape[0], channels, *kernel_sizes, *(each.shape[1] for each in taps)))
    x = prim.transpose(x, perm=(0, 1, 2, 4, 3, 5))
    for place in 0, 1:
        x = _added_at(x, taps[place], 2 + place, extents[place])
        x = prim.slice(x, axis=2 + place, start=paddings[place], size=output_sizes[place])
    return x


def _added_at(x: Value, taps: Value, axis: int, extent: Size) -> Value:
    zeros = prim.full(0, shape=(*x.shape[:axis], extent, *x.shape[axis + 2 :]), dtype=x.dtype)
    return prim.scatter(zeros, taps, x, axis=axis)


def _check_signal_axis(axis: int) -> None:
    if axis not in (0, -1):
        raise IrtoolError(f"frames lie along axis 0 or -1, not {axis}")


@composite
def frame(x: Value, *, frame_length: int, hop_length: int, axis: int = -1) -> Value:
    """`[..., frame_length, frames]`, or for axis 0 `[frames, frame_length, ...]`."""
    _check_signal_axis(axis)
    taps = _taps(x.shape[axis], frame_length, hop_length)
    return prim.take(x, taps if axis else prim.transpose(taps, perm=(1, 0)), axis=axis % x.rank, checked=False)


@composite
def overlap_add(x: Value, *, hop_length: int, axis: int = -1) -> Value:
    """Lay frames `hop_length` apart, and add them where they overlap."""
    _check_signal_axis(axis)
    x, first = (x, x.rank - 2) if axis else (prim.move_axis(x, 0, 1), 0)
    length, frames = x.shape[first : first + 2]
    extent = (frames - 1) * hop_length + length
    for larger, smaller in (hop_length, 1), (extent, 0):
        prim.require_at_least(larger, smaller, f"cannot add {frames} frames of {length} at hops of {hop_length}")
    return _added_at(x, positions(length, 0, 2) + positions(frames, 1, 2) * hop_length, first, extent)


def _unpooling(name: str, axes: int, layout: str) -> OpDef[..., Value]:
    def body(
        x: Value,
        indices: Value,
        output_size: Ints,
        *,
        ksize: Sequence[int],
        strides: Sequence[int] = (1,) * axes,
        paddings: Sequence[int] = (0,) * axes,
        data_format: str = layout,
    ) -> Value:
        """Put each maximum back at its index within its flattened channel, among zeros."""
        check_rank(x, axes + 2)
        check_choice("data_format", data_format, layout)
        size = prim.sizes_of(output_size)[-axes:]
        if all(each == 0 for each in size):
            size = tuple((n - 1) * s - 2 * p + k for n, s, p, k in zip(x.shape[2:], strides, paddings, ksize))
        planes, area = x.shape[0] * x.shape[1], product(size)
        within = checked(prim.reshape(indices, shape=(planes, product(x.shape[2:]))), area)
        places = flattened(positions(planes, 0, 2, DType.i64) * area + within)
        zeros = prim.full(0, shape=(planes * area,), dtype=x.dtype)
        return prim.reshape(prim.scatter(zeros, places, flattened(x), axis=0, combine="set"), shape=x.shape[:2] + size)

    return OpDef(f"pd.{name}", body, Family.COMPOSITE)


unpool = _unpooling("unpool", 2, "NCHW")
unpool3d = _unpooling("unpool3d", 3, "NCDHW")
