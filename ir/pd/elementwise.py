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
_Unary = Callable[[Value], Value]
_Binary = Callable[[Value, Value], Value]


def _described(name: str, function: Callable[..., Value], meaning: str) -> OpDef[..., Value]:
    function.__doc__ = meaning
    return OpDef(f"pd.{name}", function, Family.COMPOSITE)


def _unary(name: str, body: _Unary, meaning: str) -> OpDef[[Value], Value]:
    return _described(name, lambda x: body(x), meaning)


def _binary(name: str, body: _Binary, meaning: str) -> OpDef[[Value, Value], Value]:
    return _described(name, lambda x, y: body(*aligned(x, y)), meaning)


def _rounding(name: str, body: _Unary, direction: str) -> OpDef[[Value], Value]:
    return _unary(name, lambda x: body(x) if x.dtype in FLOATS else x, f"`x` rounded {direction}, in its own dtype.")


def _real(name: str, body: _Unary, meaning: str) -> OpDef[[Value], Value]:
    def on_floats(x: Value) -> Value:
        return body(x if x.dtype in FLOATS else prim.cast(x, dtype=DType.f32))

    return _unary(name, on_floats, f"{meaning} Integers give float32.")


def _logical(name: str, body: _Binary, condition: str) -> OpDef[[Value, Value], Value]:
    def on_masks(x: Value, y: Value) -> Value:
        return body(prim.convert(x, DType.bool), prim.convert(y, DType.bool))

    return _binary(name, on_masks, f"Whether {condition} of `x` and `y` is not zero.")


def _sign(x: Value) -> Value:
    return prim.where(x > 0, 1, prim.where(x < 0, x.dtype.convert(-1), x))


def _is_infinite(x: Value) -> Value:
    return prim.eq(prim.abs(x), math.inf) if x.dtype in FLOATS else prim.ne(x, x)


def _is_finite(x: Value) -> Value:
    return prim.abs(x) < math.inf if x.dtype in FLOATS else prim.eq(x, x)


abs = _unary("abs", prim.abs, "The absolute value.")
sqrt = _unary("sqrt", prim.sqrt, "The square root.")
erf = _unary("erf", prim.erf, "Gauss's error function.")
exp = _real("exp", prim.exp, "e to the power `x`.")
expm1 = _real("expm1", prim.expm1, "`exp(x) - 1`, which keeps its digits near 0.")
log = _real("log", prim.log, "The natural logarithm.")
log1p = _real("log1p", prim.log1p, "`log(1 + x)`, which keeps its digits near 0.")
log2 = _real("log2", lambda x: prim.log(x) / math.log(2), "The logarithm to base 2.")
log10 = _real("log10", lambda x: prim.log(x) / math.log(10), "The logarithm to base 10.")
sin = _unary("sin", prim.sin, "The sine of an angle in radians.")
cos = _unary("cos", prim.cos, "The cosine of an angle in radians.")
tan = _unary("tan", prim.tan, "The tangent of an angle in radians.")
asin = _unary("asin", prim.asin, "The inverse sine, from -pi/2 to pi/2.")
acos = _unary("acos", prim.acos, "The inverse cosine, from 0 to pi.")
atan = _unary("atan", prim.atan, "The inverse tangent, from -pi/2 to pi/2.")
sinh = _unary("sinh", prim.sinh, "The hyperbolic sine.")
cosh = _unary("cosh", prim.cosh, "The hyperbolic cosine.")
tanh = _unary("tanh", prim.tanh, "The hyperbolic tangent.")
asinh = _unary("asinh", prim.asinh, "The inverse hyperbolic sine.")
acosh = _unary("acosh", prim.acosh, "The inverse hyperbolic cosine, which is NaN below 1.")
atanh = _unary("atanh", prim.atanh, "The inverse hyperbolic tangent, which is NaN outside [-1, 1].")
floor = _rounding("floor", prim.floor, "down")
ceil = _rounding("ceil", prim.ceil, "up")
trunc = _rounding("trunc", prim.trunc, "towards zero")
square = _unary("square", lambda x: x * x, "`x * x`.")
rsqrt = _unary("rsqrt", lambda x: 1.0 / prim.sqrt(x), "`1 / sqrt(x)`.")
reciprocal = _unary("reciprocal", lambda x: 1.0 / x, "`1 / x`.")
sign = _unary("sign", _sign, "1 above 0, -1 below, and otherwise `x`.")
assign = _unary("assign", lambda x: x, "`x` as it is.")
share_data = _unary("share_data", lambda x: x, "`x` as it is, but no gradient flows through it.")
isnan = _unary("isnan", lambda x: prim.ne(x, x), "Whether `x` is NaN.")
isinf = _unary("isinf", _is_infinite, "Whether `x` is an infinity of either sign.")
isfinite = _unary("isfinite", _is_finite, "Whether `x` is neither NaN nor an infinity.")
logical_not = _unary("logical_not", lambda x: prim.bit_not(prim.convert(x, DType.bool)), "Whether `x` is zero.")
bitwise_not = _unary("bitwise_not", prim.bit_not, "`x` with every bit flipped.")

add = _binary("add", prim.add, "`x + y`.")
subtract = _binary("subtract", prim.sub, "`x - y`.")
maximum = _binary("maximum", prim.maximum, "The larger of `x` and `y`.")
minimum = _binary("minimum", prim.minimum, "The smaller of `x` and `y`.")
remainder = _binary("remainder", prim.mod, "`x % y`, which has the sign of `y`.")
less_than = _binary("less_than", prim.lt, "`x < y`.")
less_equal = _binary("less_equal", prim.le, "`x <= y`.")
greater_than = _binary("greater_than", lambda x, y: x > y, "`x > y`.")
greater_equal = _binary("greater_equal", lambda x, y: x >= y, "`x >= y`.")
logical_and = _logical("logical_and", prim.bit_and, "each")
logical_or = _logical("logical_or", prim.bit_or, "either")
logical_xor = _logical("logical_xor", prim.bit_xor, "exactly one")
bitwise_and = _binary("bitwise_and", prim.bit_and, "The bits that both `x` and `y` have.")
bitwise_or = _binary("bitwise_or", prim.bit_or, "The bits that either of `x` and `y` has.")
bitwise_xor = _binary("bitwise_xor", prim.bit_xor, "The bits that exactly one of `x` and `y` has.")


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
    """`x * y`. For masks that is their conjunction."""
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
    """`x / y`, rounded down."""
    return prim.round((x - x % y) / y) if x.dtype in FLOATS else x // y


@composite
def elementwise_pow(x: Value, y: Value) -> Value:
    """`x` to the power `y`, element by element."""
    return _power(x, y)


@composite
def pow(x: Value, y: Value | Scalar) -> Value:
    """`x` to one power, which is first converted to the dtype of `x`."""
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
    """The opposite of `equal`, with the same allowance for floats."""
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
    """`x` held between `min` and `max`."""
    if isinstance(min, int | float) and isinstance(max, int | float) and min > max:
        raise IrtoolError(f"cannot clip to [{min}, {max}]")
    return prim.clamp(x, scalar(min, x.dtype), scalar(max, x.dtype))


@composite
def cast(x: Value, *, dtype: DType) -> Value:
    """`x` in another dtype. A float becomes an integer by rounding towards zero."""
    return prim.convert(x, dtype)


@composite
def where(condition: Value, x: Value, y: Value) -> Value:
    """`x` where the condition holds, and `y` elsewhere."""
    return prim.where(condition, x, y)


@composite
def add_n(inputs: Sequence[Value]) -> Value:
    """The sum of several tensors, element by element."""
    if len(inputs) > _LONGEST_CHAIN:  # a global norm has a term for each parameter
        return add_n(inputs[: len(inputs) // 2]) + add_n(inputs[len(inputs) // 2 :])
    return functools.reduce(prim.add, inputs)


@rounded_once
@composite
def logit(x: Value, *, eps: float = 1e-6) -> Value:
    """`log(x / (1 - x))`, with `x` first kept `eps` away from 0 and 1."""
    x = prim.clamp(x, eps, 1 - eps) if eps else x
    return prim.log(x / (1.0 - x))


@composite
def fmax(x: Value, y: Value) -> Value:
    """NaN loses."""
    return prim.where((x >= y) | prim.ne(y, y), x, y)


@composite
def fmin(x: Value, y: Value) -> Value:
    """The smaller of `x` and `y`. NaN loses."""
    return prim.where((x <= y) | prim.ne(y, y), x, y)


@composite
def heaviside(x: Value, y: Value) -> Value:
    """1 where `x` is positive, 0 where it is negative, and `y` where it is 0."""
    return prim.where(prim.eq(x, 0), y, prim.cast(x > 0, dtype=x.dtype))


@composite
def lerp(x: Value, y: Value, weight: Value) -> Value:
    """The point that lies `weight` of the way from `x` to `y`."""
    return x + weight * (y - x)


@composite
def isclose(
    x: Value, y: Value, rtol: Value | float = 1e-5, atol: Value | float = 1e-8, *, equal_nan: bool = False
) -> Value:
    """Whether `abs(x - y) <= atol + rtol * abs(y)`, element by element."""
    allowed = prim.convert(
        prim.convert(prim.abs(y), DType.f64) * scalar(rtol, DType.f64) + scalar(atol, DType.f64), x.dtype
    )
    close = prim.eq(x, y) | (prim.abs(x - y) <= allowed)
    return close | (prim.ne(x, x) & prim.ne(y, y)) if equal_nan else close
