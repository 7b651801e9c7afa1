"""Chooses each op's kernel once, and the operand that it may write its result over."""

from __future__ import annotations

import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ...ir import prim
from ...ir.builtin import YIELD
from ...ir.core import Block, Op, Value
from ...ir.opdef import Family, Kernel
from ...ir.program import Program
from ...ir.sizes import Expr
from ...ir.types import Array
from ..lifetimes import Lifetimes
from . import pointwise
from .claims import CLAIMS
from .fast_paths import FAST_PATHS
from .memory import empty
from .reference import KERNELS, evaluate
from .rows import put_row_in_place
from .walker import Call

_COPYING = (Family.CONTRACTION, Family.REDUCE, Family.WINDOW)
_LARGE = 1 << 14  # elements; on fewer, the time goes on the call


class Calls:
    def __init__(self, program: Program) -> None:
        self._lifetimes = Lifetimes(program)
        self._overwritten = _overwritable(program.body)

    def of(self, op: Op) -> Call:
        definition, dtypes = op.definition, [result.dtype for result in op.results]
        kernel = CLAIMS.implementations.get(definition) or FAST_PATHS.get(definition) or KERNELS[definition]
        if definition is prim.put_row and self._lifetimes.is_sole_use(op["x"], op):
            kernel = put_row_in_place
        if _takes_out(op):
            return _pointwise_call(op, kernel, self._overwritten.get(op))
        if definition.family in (Family.VIEW, *_COPYING):
            dtype = np.dtype(op.result.dtype.value)
            return lambda arguments: [np.asarray(kernel(**arguments), dtype)]
        return lambda arguments: evaluate(definition, arguments, dtypes, kernel)


def _pointwise_call(op: Op, plain: Kernel, overwritten: str | None) -> Call:
    for_large = plain
    if op.definition is prim.where:
        for_large = pointwise.where
    elif isinstance(plain, np.ufunc) and plain.nin == 2:
        for_large = functools.partial(pointwise.binary, plain)
    dtype, literal_dtype = np.dtype(op.result.dtype.value), np.dtype(op.operands[-1].dtype.value)
    sizes = [name for name, x in op.arguments.items() if isinstance(x, Expr)]
    literals = {
        name: np.asarray(x).astype(literal_dtype) for name, x in op.arguments.items() if not isinstance(x, Value | Expr)
    }
    tensors = {name: x for name, x in op.arguments.items() if isinstance(x, Value)}
    widest = max(tensors, key=lambda name: tensors[name].shape == op.result.shape)

    def call(arguments: dict[str, Any]) -> Sequence[Array]:
        arguments.update(literals)
        for name in sizes:
            arguments[name] = np.asarray(arguments[name]).astype(literal_dtype)
        operands = arguments.values()
        if arguments[widest].size >= _LARGE:
            out = arguments[overwritten] if overwritten else _new_result(operands, dtype)
            if out is not None:
                return [for_large(*operands, out=out)]
        return [np.asarray(plain(*operands), dtype)]

    return call


def _new_result(operands: Collection[Array], dtype: np.dtype[Any]) -> Array | None:
    """`None` leaves it to NumPy, which lays the result of a transposed operand out likewise and so is faster."""
    shape = np.broadcast(*operands).shape
    is_transposed = any(x.shape == shape and not x.flags.c_contiguous and all(x.strides) for x in operands)
    return None if is_transposed else empty(shape, dtype)


def _takes_out(op: Op) -> bool:
    return op.definition is prim.where or isinstance(KERNELS.get(op.definition), np.ufunc)


def is_unshared(value: Value) -> bool:
    """Whether it lies in new memory, which no op views, stores or passes to a region. Its block may yield it."""
    maker = value.op
    if maker is None or not copies(maker):
        return False
    return all(user.block is maker.block and (copies(user) or user.definition is YIELD) for user in value.users)


def copies(op: Op) -> bool:
    """Whether its result never shares memory with a value that is still needed."""
    return _takes_out(op) or op.definition.family in _COPYING


def _overwritable(block: Block) -> dict[Op, str]:
    """The ops that can write over an operand, and its name: one that is unshared, and now dead."""
    position, found = {op: at for at, op in enumerate(block)}, {}
    for op in filter(_takes_out, block):
        for name, x in op.arguments.items():
            is_fitting = isinstance(x, Value) and x.type == op.result.type and is_unshared(x)
            if is_fitting and all(position[user] <= position[op] for user in x.users):
                found[op] = name
    return found
