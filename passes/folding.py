"""Computes before the program runs whatever depends only on sizes, constants and weights."""

import itertools
from collections.abc import Iterator

from ..ir import prim, sizes
from ..ir.builtin import FUSION, PARAMETER, parameter
from ..ir.core import Block, Op, Value, leaves, map_arguments
from ..ir.errors import IrtoolError
from ..ir.lazy import np
from ..ir.opdef import Family
from ..ir.program import Program
from ..ir.sizes import Expr
from ..ir.types import Array
from .manager import register_pass
from .rewrite import erase_unused

_FOLDABLE = (Family.SOURCE, Family.POINTWISE, Family.VIEW, Family.GATHER, Family.REDUCE, Family.SCAN)


@register_pass("fold-shapes")
def fold_shapes(program: Program) -> None:
    """Replace each small tensor whose elements follow from sizes and constants with the list of them."""
    for op in reversed(list(_unfused(program.body))):
        for result in op.results:
            if result.contents is None or not result.users or op.definition in (prim.full, prim.constant):
                continue
            with program.builder(before=op):
                if len(set(map(repr, result.contents))) == 1:
                    _replace(result, prim.full(result.contents[0], shape=result.shape, dtype=result.dtype))
                else:
                    _replace(result, prim.constant(result.contents, shape=result.shape, dtype=result.dtype))


@register_pass("fold-constants")
def fold_constants(program: Program, *, limit: int = 65536) -> None:
    """Turn primitives on weights and constants into new weights.

    A result is not stored if it has more than `limit` elements and more than the tensors that it is made from.
    """
    constants = constant_values(program)
    taken = {*program.parameters, *program.updates, *program.weights}
    names = (name for number in itertools.count() if (name := f"folded_{number}") not in taken)
    stored = _stored_elements(program, constants)
    chosen: list[Value] = []
    absorbed: set[Op] = set()
    for op in reversed(list(_unfused(program.body))):
        if not op.operands or len(op.results) != 1 or op.result not in constants:
            continue
        if all(user in absorbed for user in op.result.users):
            absorbed.add(op)
        elif op.definition is not prim.broadcast and _count(op.result) <= max(limit, stored[op.result]):
            absorbed.add(op)
            chosen.append(op.result)
    for value, array in _evaluated(program, chosen):
        assert value.op is not None
        program.weights[name := next(names)] = array
        with program.builder(before=value.op):
            _replace(value, parameter(name, value.type))


def constant_values(program: Program) -> set[Value]:
    """The values that can be computed now, from static ops and the weights at hand."""
    constants: set[Value] = set()
    changing = program.updates
    for op in _unfused(program.body):
        if op.definition is PARAMETER:
            is_constant = op["name"] in program.weights and op["name"] not in changing
        else:
            is_static = not any(isinstance(leaf, Expr) for leaf in leaves(tuple(op.arguments.values())))
            is_constant = op.definition.family in _FOLDABLE and is_static and constants.issuperset(op.operands)
        if is_constant:
            constants.add(op.result)
    return constants


def _unfused(block: Block) -> Iterator[Op]:
    for op in block:
        yield op
        for region in op.regions if op.definition is not FUSION else ():
            yield from _unfused(region)


def _count(value: Value) -> int:
    return sizes.evaluate(value.numel, {})


def _stored_elements(program: Program, constants: set[Value]) -> dict[Value, int]:
    """For each constant, how many elements of weights it is made from, at most its own number."""
    stored: dict[Value, int] = {}
    for op in _unfused(program.body):
        if op.results and op.results[0] in constants:
            is_data = op.definition in (PARAMETER, prim.constant)
            total = _count(op.result) if is_data else sum(stored[operand] for operand in op.operands)
            stored[op.result] = min(total, _count(op.result))
    return stored


def _evaluated(program: Program, wanted: list[Value]) -> list[tuple[Value, Array]]:
    from ..ir.reference import evaluate

    needed = set(wanted)
    order = []
    for op in reversed(list(_unfused(program.body))):
        if op.results and op.results[0] in needed:
            needed.update(op.operands)
            order.append(op)
    arrays: dict[Value, Array] = {}
    for op in reversed(order):
        if op.definition is PARAMETER:
            arrays[op.result] = program.weights.checked(op["name"], op.result.type)
        elif all(operand in arrays for operand in op.operands):
            arguments = map_arguments(op.arguments, lambda leaf: arrays[leaf] if isinstance(leaf, Value) else leaf)
            try:
                (arrays[op.result],) = evaluate(op.definition, arguments, [op.result.dtype])
            except IrtoolError:
                continue  # left for run time, which reports it only if the op is reached
    return [(value, np.asarray(arrays[value], order="C")) for value in reversed(wanted) if value in arrays]


def _replace(old: Value, new: Value) -> None:
    new.name = old.name
    old.replace_with(new)
    erase_unused([old.op] if old.op else [])
