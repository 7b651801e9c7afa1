"""Ops that ask about a tensor, or stop the program."""

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..opdef import Family, OpDef, composite, computes
from ..types import Array, DType


def _assert(cond: Value, *, message: str) -> None:
    """Stop with `message` unless every element of `cond` is true."""
    prim.check_dtype("assert", cond.dtype, frozenset({DType.bool}))


assert_: OpDef[..., None] = OpDef("pd.assert", _assert, Family.OPAQUE)


@computes(assert_)
def _check(cond: Array, message: str) -> None:
    if not cond.all():
        raise IrtoolError(message)


@composite
def is_empty(x: Value) -> Value:
    return prim.eq(prim.full(x.numel, shape=(), dtype=DType.i64), 0)
