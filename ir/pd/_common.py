"""Pieces that several families of ops share."""

from collections.abc import Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..sizes import Size, ceildiv, maximum, minimum
from ..types import HALVES, DType, Scalar

CHANNELS_FIRST = ("NCHW", "NCDHW", "NCL", "NC", "NCW", "AnyLayout")
CHANNELS_LAST = ("NHWC", "NDHWC", "NLC", "NWC")


def channel_axis(data_format: str, rank: int) -> int:
    if data_format not in CHANNELS_FIRST + CHANNELS_LAST:
        raise IrtoolError(f"unknown data format '{data_format}'")
    if rank < 2:
        raise IrtoolError(f"a tensor of rank {rank} has no channel axis")
    return rank - 1 if data_format in CHANNELS_LAST else 1


def spatial_axes(data_format: str, rank: int) -> range:
    return range(2, rank) if channel_axis(data_format, rank) == 1 else range(1, rank - 1)


def check_rank(x: Value, rank: int) -> None:
    if x.rank != rank:
        raise IrtoolError(f"expected a tensor of rank {rank}, not {x.type}")


def check_choice(what: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise IrtoolError(f"{what} must be one of {', '.join(choices)}, not '{value}'")


def scalar(value: Value | Scalar, dtype: DType) -> Value | Scalar:
    """A scalar attribute, given as a number or as a one-element tensor, converted to `dtype`."""
    if isinstance(value, Value):
        return prim.convert(prim.reshape(value, shape=()), dtype)
    return dtype.convert(value)


def positions(size: Size, axis: int, rank: int, dtype: DType = DType.i32) -> Value:
    """`0, 1, ..., size - 1` along one axis, ready to broadcast."""
    return prim.iota(shape=prim.with_size([1] * rank, axis, size), axis=axis, dtype=dtype)


def if_equal(size: Size, marker: int, then: Size, otherwise: Size) -> Size:
    """Chooses by a size that is not known until the program runs."""
    differs = minimum(maximum(size - marker, marker - size), 1)
    return then + differs * (otherwise - then)


def repeated(x: Value, axis: int, times: Size) -> Value:
    """Each element along `axis`, several times in a row."""
    spaced = prim.reshape(x, shape=(*x.shape[: axis + 1], 1, *x.shape[axis + 1 :]))
    copies = prim.broadcast(spaced, shape=prim.with_size(spaced.shape, axis + 1, times))
    return prim.reshape(copies, shape=prim.with_size(x.shape, axis, x.shape[axis] * times))


def rising_abs(x: Value) -> Value:
    """`abs`, with a slope of 1 at zero, where that has none."""
    return prim.where(x < 0, -x, x)


def round_to_even(x: Value) -> Value:
    is_half = prim.eq(prim.floor(x) + 0.5, x)  # a GPU would fuse a subtraction with an unrounded product
    return prim.where(is_half, prim.round(x * 0.5) * 2.0, prim.round(x))


def widened(x: Value) -> Value:
    """Half precision is too coarse for intermediate results."""
    return prim.convert(x, DType.f32) if x.dtype in HALVES else x


def paddings_of(
    algorithm: str, paddings: Sequence[int], extents: Sequence[Size], window: Sequence[int], strides: Sequence[int]
) -> list[tuple[Size, Size]]:
    """The padding before and after each spatial axis."""
    check_choice("padding_algorithm", algorithm, "EXPLICIT", "SAME", "VALID")
    if not len(window) == len(strides) == len(extents) or min(*window, *strides) < 1:
        raise IrtoolError(f"the window {list(window)} and strides {list(strides)} do not fit {len(extents)} axes")
    if algorithm == "SAME":
        totals = [maximum((ceildiv(n, s) - 1) * s + k - n, 0) for n, k, s in zip(extents, window, strides)]
        return [(total // 2, total - total // 2) for total in totals]
    if algorithm == "VALID":
        return [(0, 0)] * len(extents)
    if len(paddings) not in (len(extents), 2 * len(extents)):
        raise IrtoolError(f"the paddings {list(paddings)} do not fit {len(extents)} axes")
    return [(p, p) for p in paddings] if len(paddings) == len(extents) else list(zip(paddings[::2], paddings[1::2]))


def window_count(extent: Size, reach: int, stride: int, slack: int = 0) -> Size:
    """How many windows fit in a padded axis. Paddle divides as C does, so one may overhang by less than a stride."""
    room = extent - reach + slack
    if prim.assume_at_least(room, 0):
        return room // stride + 1
    prim.require_at_least(room, 1 - stride, f"a window of {reach} does not fit in a padded size of {extent}")
    return maximum(room, 0) // stride + 1
