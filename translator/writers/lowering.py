"""Brings a program down to the ops that a format has. Any other op is replaced by its meaning, a level at a time.

In the result no argument is symbolic, and a list of integers holds numbers and vectors of one element.
"""

import collections
import functools
from collections.abc import Callable, Sequence
from typing import Any

from ...ir import pd, prim, sizes
from ...ir.builtin import IF, PARAMETER, SET_PARAMETER, WHILE, YIELD, if_else
from ...ir.core import Block, Op, Value, leaves
from ...ir.errors import IrtoolError
from ...ir.names import SEED
from ...ir.opdef import Family, as_tuple
from ...ir.program import Program
from ...ir.rebuild import rebuild
from ...ir.sizes import Expr
from ...ir.types import DType
from .conventions import INTERPOLATIONS, is_conventional
from .measuring import Measures, cast, holds
from .parameters import flexible, is_literal, with_literals
from .primitives import rewriter

_STRUCTURE = (PARAMETER, YIELD, IF, WHILE)


def lower(program: Program, takes: Callable[[Op], bool], format: str) -> Program:
    """A copy made of the ops that `takes` accepts. The offsets of sequences go after the other outputs."""
    program = rebuild(program)
    if updated := [name for name in program.updates if name != SEED]:
        raise IrtoolError(f"a training program cannot be exported, and this one updates '{updated[0]}'")
    if not program.output_names:
        raise IrtoolError("the program has no outputs; name the variables to fetch")
    program.set_outputs(dict(sorted(program.outputs.items(), key=lambda output: output[0].endswith(".lod"))))
    for op in program.body:
        if op.definition is SET_PARAMETER:
            op.erase()
    lowering = _Lowering(program, takes, _sequence_ops(program))
    lowering.block(program.body, Measures())
    sweep(program.body)
    if refused := [op for op in program.body.walk() if op in lowering.refused]:
        sources = {op.location or op: op.location.type if op.location else op.name for op in refused}
        counts = collections.Counter(sources.values())
        listed = ", ".join(f"{type} ({counts[type]})" for type in sorted(counts))
        raise IrtoolError(f"these ops cannot be exported to {format}: {listed}")
    return program


def sweep(block: Block, kept: Callable[[Op], bool] = lambda op: False) -> None:
    """Remove the ops that nothing needs."""

    def has_effect(op: Op) -> bool:
        is_own = op.definition in (pd.assert_, SET_PARAMETER) or kept(op)
        return is_own or any(has_effect(inner) for region in op.regions for inner in region)

    for op in reversed(list(block)):
        if op.definition is YIELD or any(result.users for result in op.results) or has_effect(op):
            for region in op.regions:
                sweep(region, kept)
        else:
            op.erase()


def _sequence_ops(program: Program) -> set[Op]:
    """If inputs are divided into sequences, the ops that take offsets. Those that a program makes are plain tensors."""
    fed = [value for name, value in program.inputs.items() if name.endswith(".lod")]
    found = {op for op in program.body.walk() if fed and op.arguments.get("offsets") and op.definition is not pd.crop}
    return found | {op for value in fed for op in value.users if not found or op.definition is not pd.assign}


class _Lowering:
    def __init__(self, program: Program, takes: Callable[[Op], bool], refused: set[Op]) -> None:
        self.program, self.takes, self.refused = program, takes, refused
        self.checks_sizes = True
        self.guarded: set[Op | None] = set()

    def block(self, block: Block, measures: Measures) -> None:
        measures.note_shapes(block.arguments)
        for op in block:
            self.op(op, measures)

    def op(self, op: Op, measures: Measures) -> Sequence[Value]:
        """Lower one op in place, and give the values that now stand for its results."""
        results: Sequence[Value] = op.results
        if op.name.startswith("pd."):
            op.set_arguments(with_literals(op.definition, op.arguments))
        if op.definition in _STRUCTURE or op in self.refused:
            for region in op.regions:
                self.block(region, Measures(measures))
        elif op.definition.family is Family.SIZES:
            self.size_fact(op, measures)
        elif op.definition is pd.full and isinstance(op["value"], Expr) and op["shape"] == (1,):
            with self.program.builder(op):
                results = self.replace(op, [cast(measures[op["value"]], op["dtype"])])
        elif op.definition is pd.concat and op not in self.guarded and _may_join_nothing(op):
            results = self.replace(op, self.expand(op, functools.partial(self.guarded_concat, op.result), measures))
        elif op.name.startswith("pd.") and _has_plain_attributes(op) and is_conventional(op) and self.takes(op):
            self.keep(op, measures)
        elif (build := rewriter(op)) or op.definition.family is Family.COMPOSITE:
            results = self.replace(op, self.expand(op, build or op.definition.function, measures))
        else:
            self.refused.add(op)
        measures.note_shapes(results)
        return results

    def size_fact(self, op: Op, measures: Measures) -> None:
        if op.definition is prim.read_sizes:
            measures.note_elements(op.symbols, op["x"])
        elif self.checks_sizes:  # irtool would rebuild for sizes that break a guess, and Paddle must stop
            with self.program.builder(op):
                condition = holds(measures[op["left"]], op["relation"], measures[op["right"]])
                pd.assert_(condition, message=f"{op['left']} {op['relation']} {op['right']}")
        op.erase()

    def guarded_concat(self, like: Value, **arguments: Any) -> Sequence[Value]:
        """Paddle 2.6 and 3.0 crash if all the tensors that they join are empty."""

        def join() -> list[Value]:
            self.guarded.add((joined := pd.concat(**arguments)).op)
            return [joined]

        is_empty = prim.eq(prim.full(like.numel, shape=(1,), dtype=DType.i64), 0)
        return if_else(is_empty, lambda: [prim.full(0, shape=like.shape, dtype=like.dtype)], join)

    def keep(self, op: Op, measures: Measures) -> None:
        shown = {size for result in op.results for size in result.shape}
        if op.definition.family is Family.COMPOSITE and not shown.issuperset(op.symbols):
            # Only its meaning tells what these symbols are. The sweep removes whatever of it is not asked for.
            checks, self.checks_sizes = self.checks_sizes, False
            self.expand(op, op.definition.function, measures.aside())
            self.checks_sizes = checks
        arguments = dict(op.arguments)
        with self.program.builder(op):
            for name, kind in flexible(op.definition).items():
                if kind != "scalar" and not is_literal(arguments[name]):
                    items = measures.listed(arguments[name])
                    if op.definition in (*INTERPOLATIONS, pd.topk):
                        items = tuple(cast(n, DType.i32) if isinstance(n, Value) else n for n in items)
                    arguments[name] = items if kind == "ints" else items[0]
        op.set_arguments(arguments)

    def expand(self, op: Op, build: Callable[..., Any], measures: Measures) -> list[Value]:
        drawn = self.program.symbols.drawn
        first = len(drawn)
        with self.program.builder(op) as builder:
            results = as_tuple(build(**op.arguments))
        if len(drawn) - first == len(op.symbols):
            measures.aliases.update(zip(op.symbols, drawn[first:]))
        lowered: dict[Value, Value] = {}
        for each in builder.created:
            lowered.update(zip(each.results, self.op(each, measures)))
        return [lowered.get(result, result) for result in results]

    def replace(self, op: Op, results: Sequence[Value]) -> Sequence[Value]:
        """The new values take the old types, in whose terms later ops are written."""
        for old, new in zip(op.results, results, strict=True):
            new.type, new.contents, new.name = old.type, old.contents, new.name or old.name
            old.replace_with(new)
        op.erase()
        return results


def _may_join_nothing(op: Op) -> bool:
    """Whether the data decides a size that the parts share. If the model itself joins those, that is up to it."""
    shared = prim.with_size(op.result.shape, op["axis"] % op.result.rank, 1)
    is_own = op.location is None or op.location.type in ("concat", "pd_op.concat")
    return not is_own and any(sizes.depends_on_data(size) and not sizes.at_least(size, 1) for size in shared)


def _has_plain_attributes(op: Op) -> bool:
    """Whether sizes stand only where a tensor of integers may."""
    kinds = flexible(op.definition)
    fixed = tuple(argument for name, argument in op.arguments.items() if kinds.get(name) not in ("int", "ints"))
    return not any(isinstance(leaf, Expr) for leaf in leaves(fixed))
