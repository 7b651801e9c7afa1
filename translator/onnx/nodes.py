"""An ONNX op as an op of the IR, so that it can stand among primitives until the program is written."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from ...ir import prim
from ...ir.core import Op, Value
from ...ir.opdef import Family, OpDef, current_builder
from ...ir.sizes import Expr, Size
from ...ir.types import DType, TensorType

# The dtypes that ops are written for. ONNX allows more, but engines have no kernels for them.
SINGLES = frozenset({DType.f16, DType.f32})
REALS = SINGLES | {DType.f64}
INDICES = frozenset({DType.i32, DType.i64})
ARITHMETIC = REALS | INDICES

# Builds the results of an op from its arguments, or declines with `None`.
Rule: TypeAlias = Callable[..., Any]
Rules: TypeAlias = dict[OpDef[..., Any], Rule]

NODE: OpDef[..., Any] = OpDef("onnx.node", lambda type, inputs, attributes: None, Family.BUILTIN)


def nodes(
    type: str, *inputs: Value | None, types: Sequence[TensorType], symbols: Sequence[Expr] = (), **attributes: Any
) -> tuple[Value, ...]:
    """The results of an ONNX op. `symbols` are the sizes in their types that only running it reveals."""
    arguments = {"type": type, "inputs": inputs, "attributes": attributes}
    return current_builder().add(NODE, arguments, types, symbols=symbols).results


def node(type: str, *inputs: Value | None, shape: Sequence[Size] | None = None, **attributes: Any) -> Value:
    """An ONNX op whose one result has the dtype of its first input, and by default its shape too."""
    first = inputs[0]
    assert first is not None
    result = TensorType(first.dtype, first.shape if shape is None else tuple(shape))
    return nodes(type, *inputs, types=[result], **attributes)[0]


def node_of(value: object, *types: str) -> Op | None:
    """The op that makes `value`, if it is an ONNX op of one of these types."""
    op = value.made_by(NODE) if isinstance(value, Value) else None
    return op if op and op["type"] in types else None


def number(value: Size | float, dtype: DType) -> Value:
    return prim.full(value, shape=(), dtype=dtype)


def vector(values: Sequence[Size | float], dtype: DType = DType.i64) -> Value:
    return prim.constant(values, shape=(len(values),), dtype=dtype)


def reshaped(x: Value, *shape: Size) -> Value:
    return x if x.shape == shape else prim.reshape(x, shape=shape)


def from_front(index: Value, extent: Size) -> Value:
    """ONNX counts a negative index from the end, where Paddle stops. This moves it out of range."""
    return prim.where(index < 0, extent, index)
