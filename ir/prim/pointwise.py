"""Pointwise primitives. Operands broadcast, and all but one may be plain numbers or sizes."""

from typing import TypeAlias

from ..core import Value
from ..errors import IrtoolError
from ..opdef import Family, OpDef, primitive
from ..sizes import Expr
from ..types import ANY, BITS, FLOATS, INTEGERS, NUMBERS, DType, Scalar, TensorType
from .requirements import broadcast_shapes, check_dtype

Operand: TypeAlias = Value | Scalar


def _common_type(name: str, allowed: frozenset[DType], *operands: Operand) -> TensorType:
    tensors = [operand for operand in operands if isinstance(operand, Value)]
    if not tensors:
        raise IrtoolError(f"{name} needs a tensor")
    dtype = tensors[0].dtype
    check_dtype(name, dtype, allowed)
    for operand in operands:
        if isinstance(operand, Value):
            if operand.dtype is not dtype:
                raise IrtoolError(f"{name} needs operands of one dtype, not {tensors[0].type} and {operand.type}")
        elif not isinstance(operand, Scalar) or (
            dtype not in FLOATS and not isinstance(operand, Expr) and dtype.convert(operand) != operand
        ):
            raise IrtoolError(f"{name} cannot use {operand!r} as {dtype}")
    if len(tensors) == 1:
        return tensors[0].type
    return TensorType(dtype, broadcast_shapes([tensor.shape for tensor in tensors]))


def _unary(name: str, allowed: frozenset[DType] = FLOATS) -> OpDef[[Value], Value]:
    return OpDef(f"prim.{name}", lambda x: _common_type(name, allowed, x), Family.POINTWISE)


def _binary(name: str, allowed: frozenset[DType]) -> OpDef[[Operand, Operand], Value]:
    return OpDef(f"prim.{name}", lambda x, y: _common_type(name, allowed, x, y), Family.POINTWISE)


def _comparison(name: str) -> OpDef[[Operand, Operand], Value]:
    def rule(x: Operand, y: Operand) -> TensorType:
        return TensorType(DType.bool, _common_type(name, ANY, x, y).shape)

    return OpDef(f"prim.{name}", rule, Family.POINTWISE)


neg, abs, bit_not = _unary("neg", NUMBERS), _unary("abs", NUMBERS), _unary("bit_not", BITS)
exp, expm1, log, log1p, sqrt, erf = map(_unary, ("exp", "expm1", "log", "log1p", "sqrt", "erf"))
sin, cos, tan, asin, acos, atan = map(_unary, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_unary, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
floor, ceil, trunc = map(_unary, ("floor", "ceil", "trunc"))
round = _unary("round")  # halves go away from zero

add, sub, mul = _binary("add", NUMBERS), _binary("sub", NUMBERS), _binary("mul", NUMBERS)
div, pow, atan2 = _binary("div", FLOATS), _binary("pow", FLOATS), _binary("atan2", FLOATS)
# As in Python, except that dividing integers by zero is an error only once the program runs.
floordiv, mod = _binary("floordiv", INTEGERS), _binary("mod", NUMBERS)
maximum, minimum = _binary("maximum", NUMBERS), _binary("minimum", NUMBERS)  # NaN wins
bit_and, bit_or, bit_xor = _binary("bit_and", BITS), _binary("bit_or", BITS), _binary("bit_xor", BITS)
# Output number `y` of the SplitMix64 generator whose seed is `x`.
splitmix = _binary("splitmix", frozenset({DType.i64}))
eq, ne, lt, le = map(_comparison, ("eq", "ne", "lt", "le"))


@primitive(Family.POINTWISE)
def cast(x: Value, *, dtype: DType) -> TensorType:
    """Floats are truncated to integers. The result for one that does not fit is unspecified."""
    check_dtype("cast", dtype, ANY)
    return TensorType(dtype, x.shape)


@primitive(Family.POINTWISE)
def bitcast(x: Value, *, dtype: DType) -> TensorType:
    """The same bits, as float32 for int32 or the other way round."""
    if {x.dtype, dtype} != {DType.f32, DType.i32}:
        raise IrtoolError(f"cannot read the bits of {x.type} as {dtype}")
    return TensorType(dtype, x.shape)


@primitive(Family.POINTWISE)
def where(condition: Value, x: Operand, y: Operand) -> TensorType:
    check_dtype("the condition of where", condition.dtype, frozenset({DType.bool}))
    chosen = _common_type("where", ANY, x, y)
    return TensorType(chosen.dtype, broadcast_shapes([condition.shape, chosen.shape]))


def convert(x: Value, dtype: DType) -> Value:
    return x if x.dtype is dtype else cast(x, dtype=dtype)


def clamp(x: Value, low: Operand, high: Operand) -> Value:
    return minimum(maximum(x, low), high)
