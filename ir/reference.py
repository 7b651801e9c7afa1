"""What each primitive computes, in plain NumPy.

Constant folding and the NumPy backend both run these.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from . import prim, reference_selection  # noqa: F401 (it registers its kernels)
from .errors import IrtoolError
from .opdef import KERNELS, Family, Kernel, OpDef, as_tuple, computes
from .types import Array, DType

__all__ = ["KERNELS", "SPLITMIX_ROUNDS", "SPLITMIX_STEP", "evaluate", "widened", "window_taps"]

SPLITMIX_STEP = 0x9E3779B97F4A7C15
SPLITMIX_ROUNDS = (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)


def evaluate(
    definition: OpDef[..., Any], arguments: dict[str, Any], dtypes: Sequence[DType], kernel: Kernel | None = None
) -> list[Array]:
    kernel = kernel or KERNELS[definition]
    with np.errstate(all="ignore"):
        if definition.family is Family.POINTWISE:
            results = kernel(*_with_typed_literals(list(arguments.values())))
        else:
            results = kernel(**arguments)
        return [np.asarray(result, dtype.value) for result, dtype in zip(as_tuple(results), dtypes)]


def _with_typed_literals(operands: list[Any]) -> list[Any]:
    """A literal has the dtype of the last tensor, which for `where` is not the condition."""
    dtype = next(operand.dtype for operand in reversed(operands) if isinstance(operand, np.ndarray))
    return [np.asarray(each).astype(dtype) if isinstance(each, int | float) else each for each in operands]


def widened(x: Array) -> Array:
    return x.astype("float32") if x.dtype == "float16" else x


def _limits(x: Array) -> tuple[float, float]:
    return DType(x.dtype.name).limits


def _checking_divisor(divide: Kernel) -> Kernel:
    def kernel(x: Array, y: Array) -> Any:
        if y.dtype.kind != "f" and x.size and not y.all():
            raise IrtoolError("integer division by zero")
        return divide(x, y)

    return kernel


def _reducer(ufunc: np.ufunc, initial: Callable[[Array], float]) -> Kernel:
    return lambda x, axes: ufunc.reduce(widened(x), axes, keepdims=True, initial=initial(x))


KERNELS.update({
    prim.neg: np.negative, prim.abs: np.abs, prim.bit_not: np.invert, prim.sqrt: np.sqrt,
    prim.exp: np.exp, prim.expm1: np.expm1, prim.log: np.log, prim.log1p: np.log1p,
    prim.sin: np.sin, prim.cos: np.cos, prim.tan: np.tan,
    prim.asin: np.arcsin, prim.acos: np.arccos, prim.atan: np.arctan, prim.atan2: np.arctan2,
    prim.sinh: np.sinh, prim.cosh: np.cosh, prim.tanh: np.tanh,
    prim.asinh: np.arcsinh, prim.acosh: np.arccosh, prim.atanh: np.arctanh,
    prim.floor: np.floor, prim.ceil: np.ceil, prim.trunc: np.trunc,
    prim.add: np.add, prim.sub: np.subtract, prim.mul: np.multiply, prim.div: np.divide, prim.pow: np.power,
    prim.floordiv: _checking_divisor(np.floor_divide), prim.mod: _checking_divisor(np.mod),
    prim.maximum: np.maximum, prim.minimum: np.minimum,
    prim.bit_and: np.bitwise_and, prim.bit_or: np.bitwise_or, prim.bit_xor: np.bitwise_xor,
    prim.eq: np.equal, prim.ne: np.not_equal, prim.lt: np.less, prim.le: np.less_equal, prim.where: np.where,
    prim.erf: np.vectorize(math.erf, otypes=[float]),
    prim.round: lambda x: np.trunc(x) + np.copysign(np.abs(x - np.trunc(x)) >= 0.5, x),
    prim.cast: lambda x, dtype: x.astype(dtype.value),
    prim.bitcast: lambda x, dtype: x.view(dtype.value),
    prim.full: lambda value, shape, dtype: np.full(shape, dtype.convert(value), dtype.value),
    prim.constant: lambda values, shape, dtype: np.array([*map(dtype.convert, values)], dtype.value).reshape(shape),
    prim.reshape: lambda x, shape: x.reshape(shape),
    prim.transpose: lambda x, perm: x.transpose(perm),
    prim.broadcast: lambda x, shape: np.broadcast_to(x, shape),
    prim.concat: lambda xs, axis: np.concatenate(xs, axis),
    prim.reduce_prod: _reducer(np.multiply, lambda x: 1),
    prim.reduce_max: _reducer(np.maximum, lambda x: _limits(x)[0]),
    prim.reduce_min: _reducer(np.minimum, lambda x: _limits(x)[1]),
    prim.cumsum: lambda x, axis: np.cumsum(widened(x), axis),
    prim.cumprod: lambda x, axis: np.cumprod(widened(x), axis),
    prim.matmul: lambda x, y: widened(x) @ widened(y).swapaxes(-1, -2),
})  # fmt: skip


@computes(prim.splitmix)
def _splitmix(x: Array, y: Array) -> Any:
    z = x.astype("uint64") + (y.astype("uint64") + 1) * np.uint64(SPLITMIX_STEP)
    for shift, factor in SPLITMIX_ROUNDS:
        z = (z ^ (z >> shift)) * np.uint64(factor)
    return z.astype("int64")


@computes(prim.reduce_sum)
def _sum(x: Array, axes: tuple[int, ...]) -> Any:
    # NumPy adds one by one along an outer axis, which loses digits in float32.
    return x.sum(axes, dtype="float64" if x.dtype.kind == "f" else None, keepdims=True)


@computes(prim.attention)
def _attention(q: Array, k: Array, v: Array, biases: Sequence[Array], keep: Any, scale: float, fill: float) -> Any:
    scores = sum(biases, widened(q) @ widened(k).swapaxes(-1, -2) * scale)
    scores = scores if keep is None else np.where(keep, scores, fill)
    weights = np.exp(scores - scores.max(-1, keepdims=True, initial=-np.inf))
    return weights / weights.sum(-1, keepdims=True) @ widened(v).swapaxes(-1, -2)


@computes(prim.iota)
def _iota(shape: tuple[int, ...], axis: int, dtype: DType) -> Array:
    positions = np.arange(shape[axis]).astype(dtype.value)
    return np.broadcast_to(positions.reshape(-1, *[1] * (len(shape) - axis - 1)), shape)


@computes(prim.slice)
def _slice(x: Array, axis: int, start: int, size: int, step: int) -> Array:
    stop = start + size * step
    part = slice(start, stop if stop >= 0 else None, step) if size else slice(0)
    return x[(*[slice(None)] * axis, part)]


@computes(prim.pad)
def _pad(x: Array, axis: int, before: int, after: int, value: float) -> Array:
    widths = [(before, after) if each == axis else (0, 0) for each in range(x.ndim)]
    return np.pad(x, widths, constant_values=np.array(DType(x.dtype.name).convert(value), x.dtype))


def _check_index(index: Array, size: int) -> None:
    outside = (index < 0) | (index >= size)
    if outside.any():
        raise IrtoolError(f"the index {index[outside].flat[0]} is outside an axis of size {size}")


@computes(prim.take)
def _take(x: Array, index: Array, axis: int, checked: bool) -> Any:
    _check_index(index, x.shape[axis])
    return x.take(index, axis)


@computes(prim.scatter)
def _scatter(x: Array, index: Array, updates: Array, axis: int, combine: str) -> Array:
    _check_index(index, x.shape[axis])
    result = x.copy()
    places: Any = (*[slice(None)] * axis, index)
    if combine == "set":
        result[places] = updates
    else:
        (np.add if combine == "add" else np.multiply).at(result, places, updates)
    return result


def _onto_zeros(combine: np.ufunc) -> Kernel:
    def kernel(index: Array, updates: Array, axis: int, size: int) -> Array:
        _check_index(index, size)
        result = np.zeros((*updates.shape[:axis], size, *updates.shape[axis + index.ndim :]), updates.dtype)
        places: Any = (*[slice(None)] * axis, index)
        combine.at(result, places, updates)
        return result

    return kernel


KERNELS.update({prim.scatter_sum: _onto_zeros(np.add), prim.scatter_max: _onto_zeros(np.maximum)})


def window_taps(
    x: Array,
    fill: float,
    window: Sequence[int],
    size: Sequence[int],
    strides: Sequence[int],
    padding: Sequence[int],
    dilations: Sequence[int],
    spread: Sequence[int],
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """For each tap of a window, the `[N, *size, C]` view of what it reads."""
    reach = [max((n - 1) * s + (k - 1) * d + 1, 0) for n, s, k, d in zip(size, strides, window, dilations)]
    canvas = x
    if any(padding) or any(gap > 1 for gap in spread) or any(a > b for a, b in zip(reach, x.shape[1:])):
        canvas = np.full((len(x), *reach, x.shape[-1]), fill, x.dtype)
        source, target = [], []
        for extent, room, offset, gap in zip(x.shape[1:], reach, padding, spread):
            first = max(-(offset // gap), 0)
            count = max(min(extent, (room - 1 - offset) // gap + 1) - first, 0)
            source.append(slice(first, first + count))
            target.append(slice(offset + first * gap, offset + (first + count) * gap, gap))
        canvas[:, *target] = x[:, *source]
    for tap in itertools.product(*map(range, window)):
        yield tap, canvas[:, *(slice(t * d, t * d + n * s, s) for t, d, n, s in zip(tap, dilations, size, strides))]


@computes(prim.windows)
def _windows(x: Array, window: tuple[int, ...], fill: float, **geometry: Any) -> Array:
    taps = np.stack([view for _, view in window_taps(x, fill, window, **geometry)], -2)
    return taps.reshape(*taps.shape[:-2], *window, x.shape[-1])


@computes(prim.conv)
def _conv(x: Array, weight: Array, groups: int, **geometry: Any) -> Array:
    x, weight = widened(x), widened(weight)
    filters, *window, channels = weight.shape
    total = np.zeros((len(x), *geometry["size"], groups, filters // groups), x.dtype)
    for tap, view in window_taps(x, 0, window, **geometry):
        grouped = view.reshape(*view.shape[:-1], groups, channels)
        total += np.einsum("...gc,goc->...go", grouped, np.moveaxis(weight, 0, -2)[tap].reshape(groups, -1, channels))
    return total.reshape(*total.shape[:-2], filters)


@computes(prim.pool)
def _pool(x: Array, combine: str, window: tuple[int, ...], **geometry: Any) -> Array:
    ufunc, identity = (np.add, 0.0) if combine == "sum" else (np.maximum, -math.inf)
    x, ones = widened(x), [1] * len(window)
    total = np.full((len(x), *geometry["size"], x.shape[-1]), identity, x.dtype)
    for _, view in window_taps(x, identity, window, dilations=ones, spread=ones, **geometry):
        ufunc(total, view, out=total)
    return total
