"""Steps that many fused ops share."""

import functools
from collections.abc import Callable

import attrs

from ...ir import pd
from ...ir.core import Value
from ...ir.errors import IrtoolError
from ...ir.sizes import Size
from ...ir.types import HALVES, DType

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    **dict.fromkeys(("", "none", "identity"), lambda x: x),
    "relu": pd.relu,
    "relu6": pd.relu6,
    "sigmoid": pd.sigmoid,
    "tanh": pd.tanh,
    "swish": pd.swish,
    "gelu": pd.gelu,
    "gelu_tanh": functools.partial(pd.gelu, approximate=True),
}


@attrs.frozen
class Dropout:
    """A dropout inside a fused op. Without a `key` it is as at inference."""

    rate: float = 0.0
    mode: str = "upscale_in_train"
    key: Value | None = None

    def __call__(self, x: Value) -> Value:
        return pd.dropout(x, self.rate, self.key, mode=self.mode) if self.rate else x


NO_DROPOUT = Dropout()


def activated(x: Value, name: str) -> Value:
    if name not in _ACTIVATIONS:
        raise IrtoolError(f"the activation '{name}' is not supported")
    return _ACTIVATIONS[name](x)


def as_dtype(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else pd.cast(x, dtype=dtype)


def in_float32(x: Value) -> Value:
    """Fused kernels keep what they compute from 16-bit floats in 32 bits."""
    return as_dtype(x, DType.f32) if x.dtype in HALVES else x


def scaled(x: Value, factor: float, bias: float = 0.0) -> Value:
    return x if (factor, bias) == (1, 0) else pd.scale(x, factor, bias=bias)


def plus(x: Value, addend: Value | None) -> Value:
    return x if addend is None else pd.add(x, as_dtype(addend, x.dtype))


def plus_bias(x: Value, bias: Value | None, axis: int = -1) -> Value:
    """`bias` has an element for each position along `axis`, in whatever shape."""
    if bias is None:
        return x
    shape = [-1] + [1] * (x.rank - 1 - axis % x.rank)
    return plus(x, bias if bias.rank == len(shape) == 1 else pd.reshape(bias, shape))


def counting(size: Size) -> Value:
    """`0, 1, ..., size - 1`."""
    return pd.arange(*(pd.full([1], number, dtype=DType.i64) for number in (0, size, 1)))


def rounded_to_even(x: Value) -> Value:
    is_half = pd.equal(pd.scale(pd.floor(x), bias=0.5), x)
    return pd.where(is_half, pd.scale(pd.round(pd.scale(x, 0.5)), 2.0), pd.round(x))
