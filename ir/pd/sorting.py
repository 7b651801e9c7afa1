"""Ops that order elements. Equal elements keep their order, which Paddle leaves to its C++ library."""

from .. import prim
from ..core import Value
from ..opdef import composite
from ..prim import Int
from ..types import DType
from .indexing import take_along_axis
from .reduction import argmax


@composite
def topk(x: Value, k: Int = 1, *, axis: int = -1, largest: bool = True, sorted: bool = True) -> tuple[Value, Value]:
    """The values and their indices, in order even where `sorted` does not ask for that."""
    axis, count = prim.axis_of(axis, x.rank), prim.size_of(k)
    if not x.rank:
        return x, prim.full(0, shape=(), dtype=DType.i64)
    if count == 1 and largest:
        order = argmax(x, axis, keepdims=True)
    else:
        order = prim.sort_order(x, axis=axis, count=count, descending=largest)
    return take_along_axis(x, order, axis=axis), order


@composite
def argsort(x: Value, *, axis: int = -1, descending: bool = False) -> tuple[Value, Value]:
    return topk(x, x.shape[prim.axis_of(axis, x.rank)] if x.rank else 1, axis=axis, largest=descending)
