"""Max and average pooling."""

import math
from collections.abc import Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..opdef import Family, OpDef
from ..prim import Ints
from ..sizes import Size, at_least, ceildiv, product
from ..types import LARGEST_FINITE
from ._common import channel_axis, check_choice, check_rank, paddings_of, positions, widened, window_count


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
        check_rank(x, axes + 2)
        check_choice("pooling_type", pooling_type, "max", "avg")
        channels, average = channel_axis(data_format, x.rank), pooling_type == "avg"
        y = widened(prim.move_axis(x, channels, -1))
        sizes = (1,) * axes if global_pooling else prim.sizes_of(kernel_size)
        if len(sizes) != axes:
            raise IrtoolError(f"the kernel size {list(sizes)} does not fit {axes} axes")
        if global_pooling or adaptive:
            y = _adaptive(y, sizes, average)
        else:
            window = [prim.static(size, "a pooling window") for size in sizes]
            pads = paddings_of(padding_algorithm, paddings, y.shape[1:-1], window, strides)
            y = _sliding(y, window, strides, pads, ceil_mode, average, exclusive)
        return prim.move_axis(prim.convert(y, x.dtype), -1, channels)

    return OpDef(f"pd.{name}", body, Family.COMPOSITE)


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
    size = [window_count(n + low + high, k, s, s - 1 if ceil_mode else 0) for n, k, s, (low, high) in axes]
    padding = [low for low, _ in pads]
    y = prim.pool(x, combine="sum" if average else "max", window=window, size=size, strides=strides, padding=padding)
    if not average:
        can_be_empty = ceil_mode or not all(at_least(k - 1, pad) for _, k, _, pair in axes for pad in pair)
        return prim.maximum(y, -LARGEST_FINITE[x.dtype]) if can_be_empty else y
    counts = []
    for axis, (n, k, s, (low, _)) in enumerate(axes, 1):
        start = positions(size[axis - 1], axis, x.rank) * s - low
        # Paddle lets a window that counts padding reach as far past the end as the padding at the start.
        end = prim.minimum(start + k, n if exclusive else n + low)
        counts.append(end - (prim.maximum(start, 0) if exclusive else start))
    return y / prim.cast(math.prod(counts[1:], start=counts[0]), dtype=y.dtype)


def _adaptive(x: Value, sizes: Sequence[Size], average: bool) -> Value:
    """Bin `i` of `n` covers `[floor(i * extent / n), ceil((i + 1) * extent / n))`."""
    reduce = prim.reduce_sum if average else prim.reduce_max
    shape, spatial = (x.shape[0], *sizes, x.shape[-1]), list(zip(x.shape[1:-1], sizes))
    for bins in sizes:
        prim.require_at_least(bins, 1, f"cannot pool into {bins} bins")
    if all(bins == 1 for bins in sizes):
        y = reduce(x, axes=tuple(range(1, x.rank - 1)))
        return y / product(x.shape[1:-1]) if average else y
    rank = 2 * len(sizes) + 2
    inside: list[Value] = []
    count: Value | Size = 1
    for place, (extent, bins) in enumerate(spatial):
        axis = 2 * place + 1
        if extent % bins == 0:
            x = prim.reshape(x, shape=(*x.shape[:axis], bins, extent // bins, *x.shape[axis + 1 :]))
            count = count * (extent // bins)
            continue
        longest = ceildiv(extent, bins) + 1
        start = positions(bins, axis, rank) * extent // bins
        end = (positions(bins, axis, rank) * extent + (extent + bins - 1)) // bins
        index = start + positions(longest, axis + 1, rank)
        inside.append(index < end)
        count = count * (end - start)
        index = prim.reshape(prim.minimum(index, extent - 1), shape=(bins, longest))
        x = prim.take(x, index, axis=axis, checked=False)
    for condition in inside:
        x = prim.where(condition, x, 0.0 if average else -math.inf)
    y = reduce(x, axes=tuple(range(2, rank - 1, 2)))
    if average:
        y = y / (prim.cast(count, dtype=y.dtype) if isinstance(count, Value) else count)
    return prim.reshape(y, shape=shape)


pool2d = _pooling("pool2d", 2)
pool3d = _pooling("pool3d", 3)
