"""How a program says that a float32 op reads 16-bit data: its operand is a cast from a half type."""

from ....ir import prim
from ....ir.core import Op, Value
from ....ir.types import HALVES, DType


def is_widening(op: Op) -> bool:
    return op.definition is prim.cast and op["x"].dtype in HALVES and op["dtype"] is DType.f32


def stored_dtype(value: Value) -> DType:
    """The narrowest type that is known to hold the value."""
    return value.op["x"].dtype if value.op and is_widening(value.op) else value.dtype
