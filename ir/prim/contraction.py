"""Matrix products and sliding windows. Channels come last, and so does the contracted axis of a weight."""

from collections.abc import Sequence

from ..core import Value
from ..errors import IrtoolError
from ..opdef import Family, primitive
from ..sizes import Size
from ..types import FLOATS, HALVES, NUMBERS, DType, TensorType
from .requirements import check_dtype, check_shape, require_equal, static
from .views import broadcast


@primitive(Family.CONTRACTION)
def matmul(x: Value, y: Value) -> TensorType:
    """`[..., M, K]` times `[..., N, K]` gives `[..., M, N]`. Either `y` is a matrix, or the batch axes are equal."""
    check_dtype("matmul", x.dtype, NUMBERS)
    complaint = f"cannot multiply the rows of {x.type} by the rows of {y.type}"
    if x.dtype is not y.dtype or x.rank < 2 or y.rank not in (2, x.rank):
        raise IrtoolError(complaint)
    require_equal(x.shape[-1], y.shape[-1], complaint)
    for a, b in zip(x.shape, y.shape[:-2]):
        require_equal(a, b, complaint)
    return TensorType(x.dtype, (*x.shape[:-1], y.shape[-2]))


@primitive(Family.CONTRACTION)
def attention(
    q: Value, k: Value, v: Value, biases: Sequence[Value], keep: Value | None, *, scale: float, fill: float = 0.0
) -> TensorType:
    """`matmul(softmax(scores), v)`. The scores are `matmul(q, k) * scale` plus the biases, or `fill` outside `keep`."""
    check_dtype("attention", q.dtype, HALVES | {DType.f32})
    complaint = f"cannot attend with {q.type} to {k.type} and {v.type}"
    if any(x.dtype is not q.dtype or x.rank != q.rank for x in (k, v)) or q.rank < 2:
        raise IrtoolError(complaint)
    static(q.shape[-1], "the width of a head"), static(v.shape[-2], "the width of a head")
    for a, b in (
        (q.shape[-1], k.shape[-1]),
        (k.shape[-2], v.shape[-1]),
        *zip(q.shape[:-2] * 2, k.shape[:-2] + v.shape[:-2]),
    ):
        require_equal(a, b, complaint)
    for x, dtype in [*((bias, DType.f32) for bias in biases), *([(keep, DType.bool)] if keep else [])]:
        check_dtype("a mask", x.dtype, frozenset({dtype}))
        broadcast.function(x, shape=(*q.shape[:-1], k.shape[-2]))
    return TensorType(q.dtype, (*q.shape[:-1], v.shape[-2]))


@primitive(Family.CONTRACTION)
def conv(
    x: Value,
    weight: Value,
    *,
    size: Sequence[Size],
    strides: Sequence[int],
    padding: Sequence[Size],
    dilations: Sequence[int],
    spread: Sequence[int],
    groups: int = 1,
) -> TensorType:
    """Correlate `x[N, *spatial, C]` with `weight[O, *window, C / groups]`, giving `[N, *size, O]`.

    Along each axis, output `o` and tap `t` read position `(o*stride + t*dilation - padding) / spread`, and read
    zero if that is outside `x` or not whole. A `spread` above 1 makes it a transposed convolution.
    """
    check_dtype("a convolution", x.dtype, FLOATS)
    _check_window(x, size, padding, strides, dilations, spread)
    if weight.dtype is not x.dtype or weight.rank != x.rank:
        raise IrtoolError(f"cannot convolve {x.type} with a filter {weight.type}")
    filters, *_, channels = (static(each, "the shape of a filter") for each in weight.shape)
    if groups < 1 or filters % groups:
        raise IrtoolError(f"{filters} filters do not divide into {groups} groups")
    require_equal(
        x.shape[-1], channels * groups, f"the filter takes {channels * groups} channels, but got {x.shape[-1]}"
    )
    return TensorType(x.dtype, (x.shape[0], *size, filters))


@primitive(Family.WINDOW)
def pool(
    x: Value,
    *,
    combine: str,
    window: Sequence[int],
    size: Sequence[Size],
    strides: Sequence[int],
    padding: Sequence[Size],
) -> TensorType:
    """The "sum" or "max" of each window of `x[N, *spatial, C]`, placed as for `conv`. Padding takes no part."""
    check_dtype("pooling", x.dtype, FLOATS)
    _check_window(x, size, padding, strides, window)
    if combine not in ("sum", "max"):
        raise IrtoolError(f"a pool combines by sum or max, not '{combine}'")
    return TensorType(x.dtype, (x.shape[0], *size, x.shape[-1]))


@primitive(Family.GATHER)
def windows(
    x: Value,
    *,
    window: Sequence[int],
    size: Sequence[Size],
    strides: Sequence[int],
    padding: Sequence[Size],
    dilations: Sequence[int],
    spread: Sequence[int],
    fill: float = 0,
) -> TensorType:
    """What `conv` would read, as `[N, *size, *window, C]`, with `fill` for padding."""
    _check_window(x, size, padding, strides, window, dilations, spread)
    x.dtype.convert(fill)
    return TensorType(x.dtype, (x.shape[0], *size, *window, x.shape[-1]))


def _check_window(x: Value, size: Sequence[Size], padding: Sequence[Size], *steps: Sequence[int]) -> None:
    check_shape(size)
    if x.rank < 3 or any(len(each) != x.rank - 2 for each in (size, padding, *steps)):
        raise IrtoolError(f"a window over {len(size)} axes does not fit {x.type}")
    if any(step < 1 for each in steps for step in each) or not all(isinstance(each, Size) for each in padding):
        raise IrtoolError("strides, dilations and windows must be positive, and paddings whole")
