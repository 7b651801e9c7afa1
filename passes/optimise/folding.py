"""Computes before the program runs whatever depends only on sizes, constants and weights."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import attrs

from ...ir import prim, sizes
from ...ir.builtin import PARAMETER, parameter
from ...ir.core import OPS, Op, Value, leaves, map_arguments
from ...ir.errors import IrtoolError
from ...ir.opdef import Family
from ...ir.program import Program
from ...ir.sizes import Expr
from ...ir.types import Array, DType
from ..manager import register_pass
from ..rewrite import erase_unused, unfused

_FOLDABLE = (Family.SOURCE, Family.POINTWISE, Family.VIEW, Family.GATHER, Family.REDUCE, Family.SCAN)


@register_pass("fold-shapes")
def fold_shapes(program: Program) -> None:
    """Replace each small tensor whose elements follow from sizes and constants with the list of them."""
    for op in reversed(list(unfused(program.body))):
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
    names = fresh_names(program)
    stored = _stored_elements(program, constants)
    chosen: list[Value] = []
    absorbed: set[Op] = set()
    for op in reversed(list(unfused(program.body))):
        if not op.operands or len(op.results) != 1 or op.result not in constants:
            continue
        if all(user in absorbed for user in op.result.users):
            absorbed.add(op)
        elif op.definition is not prim.broadcast and _count(op.result) <= max(limit, stored[op.result]):
            absorbed.add(op)
            chosen.append(op.result)
    position = {op: at for at, op in enumerate(unfused(program.body))}
    for value, recipe in [(value, _Recipe.of(program, value, position)) for value in reversed(chosen)]:
        assert value.op is not None
        try:
            # Generating kernels needs no weight, so a fold waits until its result is read, unless it could fail.
            load = recipe().view if recipe.can_fail else recipe
        except IrtoolError:
            continue  # left for run time, which reports it only if the op is reached
        program.weights.provide(name := next(names), load)
        with program.builder(before=value.op):
            _replace(value, parameter(name, value.type))


def fresh_names(program: Program) -> Iterator[str]:
    taken = {*program.parameters, *program.updates, *program.weights}
    return (name for number in itertools.count() if (name := f"folded_{number}") not in taken)


def constant_values(program: Program) -> set[Value]:
    """The values that can be computed now, from static ops and the weights at hand."""
    constants: set[Value] = set()
    changing = program.updates
    for op in unfused(program.body):
        if op.definition is PARAMETER:
            is_constant = op["name"] in program.weights and op["name"] not in changing
        else:
            is_static = not any(isinstance(leaf, Expr) for leaf in leaves(tuple(op.arguments.values())))
            is_foldable = op.definition.family in _FOLDABLE and op.definition is not prim.windows
            is_constant = is_foldable and is_static and constants.issuperset(op.operands)
        if is_constant:
            constants.add(op.result)
    return constants


def _count(value: Value) -> int:
    return sizes.evaluate(value.numel, {})


def _stored_elements(program: Program, constants: set[Value]) -> dict[Value, int]:
    """For each constant, how many elements of weights it is made from, at most its own number."""
    stored: dict[Value, int] = {}
    for op in unfused(program.body):
        if op.results and op.results[0] in constants:
            is_data = op.definition in (PARAMETER, prim.constant)
            total = _count(op.result) if is_data else sum(stored[operand] for operand in op.operands)
            stored[op.result] = min(total, _count(op.result))
    return stored


@attrs.frozen
class _Step:
    """Stands for the result of an earlier step of a recipe."""

    place: int


@attrs.frozen
class _Recipe:
    """How to compute a constant: each step loads a weight, or is the name, arguments and dtype of a primitive."""

    steps: list[Callable[[], Array] | tuple[str, dict[str, Any], DType]]

    @classmethod
    def of(cls, program: Program, value: Value, position: Mapping[Op, int]) -> "_Recipe":
        needed, pending = set(), [value]
        while pending:
            if (op := pending.pop().op) is not None and op not in needed:
                needed.add(op)
                pending += op.operands
        order = sorted(needed, key=position.__getitem__)
        places, recipe = {op.result: _Step(place) for place, op in enumerate(order)}, cls([])
        for op in order:
            if op.definition is PARAMETER:
                recipe.steps.append(program.weights.loader(op["name"], op.result.type))
            else:
                arguments = map_arguments(op.arguments, lambda leaf: places[leaf] if isinstance(leaf, Value) else leaf)
                recipe.steps.append((op.name, arguments, op.result.dtype))
        return recipe

    @property
    def can_fail(self) -> bool:
        return any(not callable(step) and OPS[step[0]] in (prim.take, prim.floordiv, prim.mod) for step in self.steps)

    def __call__(self) -> Array:
        from ...ir.folds import fold

        arrays: list[Array] = []

        def resolve(leaf: Any) -> Any:
            return arrays[leaf.place] if isinstance(leaf, _Step) else leaf

        for step in self.steps:
            arrays += [step()] if callable(step) else fold(step[0], map_arguments(step[1], resolve), [step[2]])
        return arrays[-1]


def _replace(old: Value, new: Value) -> None:
    new.name = old.name
    old.replace_with(new)
    erase_unused([old.op] if old.op else [])
