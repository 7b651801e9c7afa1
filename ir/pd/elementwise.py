"""Arithmetic, comparisons and logic."""

import functools
import math
from collections.abc import Callable, Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..opdef import Family, OpDef, composite
from ..types import FLOATS, DType, Scalar
from ._common import scalar, widened
from ._rounding import rounded_once
from ._stretching import aligned

_LONGEST_CHAIN = 16
LEAST_DIFFERENCE = 1e-8


def _unary(name: str, body: Callable[[Value], Value]) -> OpDef[[Value], Value]:
    return OpDef(f"pd.{name}", lambda x: body(x), Family.COMPOSITE)


def _binary(name: str, body: Callable[[Value, Value], Value]) -> OpDef[[Value, Value], Value]:
    return OpDef(f"pd.{name}", lambda x, y: body(*aligned(x, y)), Family.COMPOSITE)


def _rounding(name: str, body: Callable[[Value], Value]) -> OpDef[[Value], Value]:
    return _unary(name, lambda x: body(x) if x.dtype in FLOATS else x)


def _real(name: str, body: Callable[[Value], Value]) -> OpDef[[Value], Value]:
    """Integers give float32."""
    return _unary(name, lambda x: body(x if x.dtype in FLOATS else prim.cast(x, dtype=DType.f32)))


def _logical(name: str, body: Callable[[Value, Value], Value]) -> OpDef[[Value, Value], Value]:
    return _binary(name, lambda x, y: body(prim.convert(x, DType.bool), prim.convert(y, DType.bool)))


abs, sqrt, erf = _unary("abs", prim.abs), _unary("sqrt", prim.sqrt), _unary("erf", prim.erf)
exp, expm1 = _real("exp", prim.exp), _real("expm1", prim.expm1)
log, log1p = _real("log", prim.log), _real("log1p", prim.log1p)
log2 = _real("log2", lambda x: prim.log(x) / math.log(2))
log10 = _real("log10", lambda x: prim.log(x) / math.log(10))
sin, cos, tan = _unary("sin", prim.sin), _unary("cos", prim.cos), _unary("tan", prim.tan)
asin, acos, atan = _unary("asin", prim.asin), _unary("acos", prim.acos), _unary("atan", prim.atan)
sinh, cosh, tanh = _unary("sinh", prim.sinh), _unary("cosh", prim.cosh), _unary("tanh", prim.tanh)
asinh, acosh, atanh = _unary("asinh", prim.asinh), _unary("acosh", prim.acosh), _unary("atanh", prim.atanh)
floor, ceil = _rounding("floor", prim.floor), _rounding("ceil", prim.ceil)
trunc = _rounding("trunc", prim.trunc)
square = _unary("square", lambda x: x * x)
rsqrt = _unary("rsqrt", lambda x: 1.0 / prim.sqrt(x))
reciprocal = _unary("reciprocal", lambda x: 1.0 / x)
sign = _unary("sign", lambda x: prim.where(x > 0, 1, prim.where(x < 0, x.dtype.convert(-1), x)))
assign = _unary("assign", lambda x: x)
share_data = _unary("share_data", lambda x: x)  # no gradient flows through it
isnan = _unary("isnan", lambda x: prim.ne(x, x))
isinf = _unary("isinf", lambda x: prim.eq(prim.abs(x), math.inf) if x.dtype in FLOATS else prim.ne(x, x))
isfinite = _unary("isfinite", lambda x: prim.abs(x) < math.inf if x.dtype in FLOATS else prim.eq(x, x))
logical_not = _unary("logical_not", lambda x: prim.bit_not(prim.convert(x, DType.bool)))
bitwise_not = _unary("bitwise_not", prim.bit_not)

add, subtract = _binary("add", prim.add), _binary("subtract", prim.sub)
maximum, minimum = _binary("maximum", prim.maximum), _binary("minimum", prim.minimum)
remainder = _binary("remainder", prim.mod)
less_than, less_equal = _binary("less_than", prim.lt), _binary("less_equal", prim.le)
greater_than = _binary("greater_than", lambda x, y: x > y)
greater_equal = _binary("greater_equal", lambda x, y: x >= y)
logical_and, logical_or = _logical("logical_and", prim.bit_and), _logical("logical_or", prim.bit_or)
logical_xor = _logical("logical_xor", prim.bit_xor)
bitwise_and, bitwise_or = _binary("bitwise_and", prim.bit_and), _binary("bitwise_or", prim.bit_or)
bitwise_xor = _binary("bitwise_xor", prim.bit_xor)


@composite
def round(x: Value, *, decimals: int = 0) -> Value:
    """Halves go away from zero."""
    if decimals:
        return prim.round(x * 10.0**decimals) / 10.0**decimals
    return prim.round(x) if x.dtype in FLOATS else x


@composite
def atan2(x: Value, y: Value) -> Value:
    """Integers give float64."""
    return prim.atan2(*(each if each.dtype in FLOATS else prim.cast(each, dtype=DType.f64) for each in (x, y)))


@composite
def multiply(x: Value, y: Value) -> Value:
    x, y = aligned(x, y)
    return x & y if x.dtype is DType.bool else x * y


@composite
def divide(x: Value, y: Value) -> Value:
    """Integers are divided as in C, towards zero."""
    x, y = aligned(x, y)
    if x.dtype in FLOATS:
        return x / y
    if _holds_sizes(x) and _holds_sizes(y):
        return x // y
    return x // y + prim.cast(prim.ne(x % y, 0) & prim.ne(x < 0, y < 0), dtype=x.dtype)


def _holds_sizes(x: Value) -> bool:
    return x.contents is not None and all(prim.assume_at_least(size, 0) for size in prim.sizes_of(x))


@composite
def floor_divide(x: Value, y: Value) -> Value:
    return prim.round((x - x % y) / y) if x.dtype in FLOATS else x // y


@composite
def elementwise_pow(x: Value, y: Value) -> Value:
    return _power(x, y)


@composite
def pow(x: Value, y: Value | Scalar) -> Value:
    exponent = scalar(y, x.dtype)
    return x * x if exponent == 2 else _power(x, exponent)


def _power(x: Value, y: Value | Scalar) -> Value:
    if x.dtype in FLOATS:
        return prim.pow(x, y)
    exponent = prim.convert(y, DType.f64) if isinstance(y, Value) else y
    return prim.cast(prim.round(prim.pow(prim.cast(x, dtype=DType.f64), exponent)), dtype=x.dtype)


@composite
def equal(x: Value, y: Value) -> Value:
    """Paddle takes floats that are less than 1e-8 apart to be equal."""
    return prim.eq(x, y) | (prim.abs(widened(x - y)) < LEAST_DIFFERENCE) if x.dtype in FLOATS else prim.eq(x, y)


@composite
def not_equal(x: Value, y: Value) -> Value:
    return prim.bit_not(equal(x, y))


def _wrapped(number: Value | Scalar, dtype: DType) -> Value | Scalar:
    """As a byte, -1.0 is 255, which is how `255 - image` comes out right."""
    return scalar(scalar(number, DType.i32) if dtype is DType.u8 else number, dtype)


@composite
def scale(x: Value, scale: Value | Scalar = 1.0, *, bias: float = 0.0, bias_after_scale: bool = True) -> Value:
    """The factor and the bias are converted to the dtype of `x` first, so for integers they are truncated."""
    factor, offset = _wrapped(scale, x.dtype), _wrapped(bias, x.dtype)
    if offset == 0:
        return x * factor
    return x * factor + offset if bias_after_scale else (x + offset) * factor


@composite
def clip(x: Value, min: Value | Scalar, max: Value | Scalar) -> Value:
    if isinstance(min, int | float) and isinstance(max, int | float) and min > max:
        raise IrtoolError(f"cannot clip to [{min}, {max}]")
    return prim.clamp(x, scalar(min, x.dtype), scalar(max, x.dtype))


@composite
def cast(x: Value, *, dtype: DType) -> Value:
    return prim.convert(x, dtype)


@composite
def where(condition: Value, x: Value, y: Value) -> Value:
    return prim.where(condition, x, y)


@composite
def add_n(inputs: Sequence[Value]) -> Value:
    if len(inputs) > _LONGEST_CHAIN:  # a global norm has a term for each parameter
        return add_n(inputs[: len(inputs) // 2]) + add_n(inputs[len(inputs) // 2 :])
    return functools.reduce(prim.add, inputs)


@rounded_once
@composite
def logit(x: Value, *, eps: float = 1e-6) -> Value:
    x = prim.clamp(x, eps, 1 - eps) if eps else x
    return prim.log(x / (1.0 - x))


@composite
def fmax(x: Value, y: Value) -> Value:
    """NaN loses."""
    return prim.where((x >= y) | prim.ne(y, y), x, y)


@composite
def fmin(x: Value, y: Value) -> Value:
    return prim.where((x <= y) | prim.ne(y, y), x, y)


@composite
def heaviside(x: Value, y: Value) -> Value:
    return prim.where(prim.eq(x, 0), y, prim.cast(x > 0, dtype=x.dtype))


@composite
def lerp(x: Value, y: Value, weight: Value) -> Value:
    return x + weight * (y - x)


@composite
def isclose(
    x: Value, y: Value, rtol: Value | float = 1e-5, atol: Value | float = 1e-8, *, equal_nan: bool = False
) -> Value:
    allowed = prim.convert(
        prim.convert(prim.abs(y), DType.f64) * scalar(rtol, DType.f64) + scalar(atol, DType.f64), x.dtype
    )
    close = prim.eq(x, y) | (prim.abs(x - y) <= allowed)
    return close | (prim.ne(x, x) & prim.ne(y, y)) if equal_nan else close
