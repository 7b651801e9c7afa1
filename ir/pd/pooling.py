"""Max and average pooling."""

import math
from collections.abc import Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..opdef import Family, OpDef, composite
from ..prim import Ints
from ..sizes import Size, at_least, ceildiv, product
from ..types import LARGEST_FINITE, DType
from ._common import channel_axis, check_choice, check_rank, paddings_of, positions, widened, window_count

# What Paddle gives for a window that covers only padding, whatever the dtype.
_EMPTY_MAXIMUM = -LARGEST_FINITE[DType.f32]


def _pooling(name: str, axes: int) -> OpDef[..., Value]:
    def body(
        x: Value,
        kernel_size: Ints,
        *,
        strides: Sequence[int] = (1,) * axes,
        paddings: Sequence[int] = (0,) * axes,
        ceil_mode: bool = False,
        exclusive: bool = True,
        data_format: str = "NCHW",
        pooling_type: str = "max",
        global_pooling: bool = False,
        adaptive: bool = False,
        padding_algorithm: str = "EXPLICIT",
    ) -> Value:
        """The maximum or the mean of each window. With `exclusive`, a mean does not count the padding.

        With `adaptive`, `kernel_size` is the size of the output.
        """
        check_rank(x, axes + 2)
        check_choice("pooling_type", pooling_type, "max", "avg")
        channels, average = channel_axis(data_format, x.rank), pooling_type == "avg"
        y = widened(prim.move_axis(x, channels, -1))
        sizes = (1,) * axes if global_pooling else prim.sizes_of(kernel_size)
        if len(sizes) != axes:
            raise IrtoolError(f"the kernel size {list(sizes)} does not fit {axes} axes")
        if global_pooling or (adaptive and average):
            return prim.move_axis(prim.convert(_adaptive(y, sizes, average), x.dtype), -1, channels)
        window = [prim.static(size, "a pooling window") for size in sizes]
        pads = paddings_of(padding_algorithm, paddings, y.shape[1:-1], window, strides)
        if adaptive:  # for a maximum, Paddle takes the kernel size as both the window and the number of windows
            y = prim.pool(y, combine="max", window=window, size=window, strides=strides, padding=[0] * axes)
            y = prim.maximum(y, _EMPTY_MAXIMUM)
        else:
            y = _sliding(y, window, strides, pads, ceil_mode, average, exclusive)
        return prim.move_axis(prim.convert(y, x.dtype), -1, channels)

    return OpDef(f"pd.{name}", body, Family.COMPOSITE)


def _max_pooling_with_index(name: str, axes: int) -> OpDef[..., tuple[Value, Value]]:
    def body(
        x: Value,
        *,
        kernel_size: Sequence[int],
        strides: Sequence[int] = (1,) * axes,
        paddings: Sequence[int] = (0,) * axes,
        global_pooling: bool = False,
        adaptive: bool = False,
        ceil_mode: bool = False,
    ) -> tuple[Value, Value]:
        """Each maximum, and its first position within its flattened channel."""
        check_rank(x, axes + 2)
        y, extents = widened(prim.move_axis(x, 1, -1)), x.shape[2:]
        if global_pooling or adaptive:
            largest = _adaptive(y, (1,) * axes if global_pooling else kernel_size, average=False)
            bins = [_bins(extent, count) for extent, count in zip(extents, largest.shape[1:])]
        else:
            pads = paddings_of("EXPLICIT", paddings, extents, kernel_size, strides)
            largest = _sliding(y, kernel_size, strides, pads, ceil_mode, average=False, exclusive=True)
            starts = [positions(n, 0, 2) * s - low for n, s, (low, _) in zip(largest.shape[1:], strides, pads)]
            bins = [(start, prim.minimum(start + k, n), k) for start, k, n in zip(starts, kernel_size, extents)]
        rank, flat = 2 * axes + 2, prim.full(0, shape=(), dtype=DType.i32)
        for place, extent in enumerate(extents):
            y, index = _gathered(y, 2 * place + 1, rank, *bins[place], -math.inf)
            flat = flat * extent + index
        spaced = prim.reshape(
            largest, shape=[1 if axis in range(2, rank - 1, 2) else n for axis, n in enumerate(y.shape)]
        )
        first = prim.reduce_min(
            prim.where(prim.eq(y, spaced), flat, product(extents)), axes=tuple(range(2, rank - 1, 2))
        )
        return prim.move_axis(prim.convert(largest, x.dtype), -1, 1), prim.move_axis(
            prim.reshape(first, shape=largest.shape), -1, 1
        )

    return OpDef(f"pd.{name}", body, Family.COMPOSITE)


@composite
def lp_pool2d(
    x: Value,
    *,
    kernel_size: Sequence[int],
    norm_type: float,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    ceil_mode: bool = False,
    data_format: str = "NCHW",
    padding_algorithm: str = "EXPLICIT",
) -> Value:
    """The root of the sum of the powers in each window. As in Paddle, the elements keep their signs."""
    check_rank(x, 4)
    if not norm_type:
        raise IrtoolError("the norm_type of a pool cannot be 0")
    channels = channel_axis(data_format, x.rank)
    y = widened(prim.move_axis(x, channels, -1))
    pads = paddings_of(padding_algorithm, paddings, y.shape[1:-1], kernel_size, strides)
    if norm_type == math.inf:
        y = _sliding(y, kernel_size, strides, pads, ceil_mode, average=False, exclusive=True)
    else:
        totals = _windows_combined(prim.pow(y, norm_type), "sum", kernel_size, strides, pads, ceil_mode)
        y = prim.pow(totals, 1 / norm_type)
    return prim.move_axis(prim.convert(y, x.dtype), -1, channels)


def _windows_combined(
    x: Value,
    combine: str,
    window: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[tuple[Size, Size]],
    ceil_mode: bool,
) -> Value:
    axes = zip(x.shape[1:-1], window, strides, pads)
    size = [window_count(n + low + high, k, s, s - 1 if ceil_mode else 0) for n, k, s, (low, high) in axes]
    return prim.pool(x, combine=combine, window=window, size=size, strides=strides, padding=[low for low, _ in pads])


def _sliding(
    x: Value,
    window: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[tuple[Size, Size]],
    ceil_mode: bool,
    average: bool,
    exclusive: bool,
) -> Value:
    axes = list(zip(x.shape[1:-1], window, strides, pads))
    y = _windows_combined(x, "sum" if average else "max", window, strides, pads, ceil_mode)
    if not average:
        can_be_empty = ceil_mode or not all(at_least(k - 1, pad) for _, k, _, pair in axes for pad in pair)
        return prim.maximum(y, _EMPTY_MAXIMUM) if can_be_empty else y
    counts = []
    for axis, (n, k, s, (low, _)) in enumerate(axes, 1):
        start = positions(y.shape[axis], axis, x.rank) * s - low
        # Paddle lets a window that counts padding reach as far past the end as the padding at the start.
        end = prim.minimum(start + k, n if exclusive else n + low)
        counts.append(end - (prim.maximum(start, 0) if exclusive else start))
    return y / prim.cast(math.prod(counts[1:], start=counts[0]), dtype=y.dtype)


def _bins(extent: Size, count: Size) -> tuple[Value, Value, Size]:
    """The starts and ends of even bins, rounded outwards, as columns; and a bound on their length."""
    scaled = positions(count, 0, 2) * extent
    return scaled // count, (scaled + (extent + count - 1)) // count, ceildiv(extent, count) + 1


def _gathered(
    x: Value, axis: int, rank: int, start: Value, end: Value, longest: Size, fill: float
) -> tuple[Value, Value]:
    """`x` with one axis split into bins and their elements, and where each came from, laid out for `rank` axes."""
    index = start + positions(longest, 1, 2)
    clamped = prim.clamp(index, 0, x.shape[axis] - 1)
    x = prim.take(x, clamped, axis=axis, checked=False)
    inside = prim.reshape((index >= 0) & (index < end), shape=(*index.shape, *[1] * (x.rank - axis - 2)))
    return prim.where(inside, x, fill), prim.reshape(clamped, shape=(*index.shape, *[1] * (rank - axis - 2)))


def _adaptive(x: Value, sizes: Sequence[Size], average: bool) -> Value:
    reduce = prim.reduce_sum if average else prim.reduce_max
    shape, spatial = (x.shape[0], *sizes, x.shape[-1]), list(zip(x.shape[1:-1], sizes))
    for bins in sizes:
        prim.require_at_least(bins, 1, f"cannot pool into {bins} bins")
    if all(bins == 1 for bins in sizes):
        y = reduce(x, axes=tuple(range(1, x.rank - 1)))
        return y / product(x.shape[1:-1]) if average else y
    rank = 2 * len(sizes) + 2
    count: Value | Size = 1
    for place, (extent, bins) in enumerate(spatial):
        axis = 2 * place + 1
        if extent % bins == 0:
            x = prim.reshape(x, shape=(*x.shape[:axis], bins, extent // bins, *x.shape[axis + 1 :]))
            count = count * (extent // bins)
        else:
            start, end, longest = _bins(extent, bins)
            x, _ = _gathered(x, axis, rank, start, end, longest, 0.0 if average else -math.inf)
            count = count * prim.along(end - start, axis, rank)
    y = reduce(x, axes=tuple(range(2, rank - 1, 2)))
    if average:
        y = y / (prim.cast(count, dtype=y.dtype) if isinstance(count, Value) else count)
    return prim.reshape(y, shape=shape)


pool2d = _pooling("pool2d", 2)
pool3d = _pooling("pool3d", 3)
max_pool2d_with_index = _max_pooling_with_index("max_pool2d_with_index", 2)
max_pool3d_with_index = _max_pooling_with_index("max_pool3d_with_index", 3)
