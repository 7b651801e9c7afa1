"""Cuts a program into the parts that ONNX Runtime runs and the ops that stay with NumPy between them.

A part is a program of its own, and one op stands for it. A size crosses the border as a tensor.
"""

import itertools
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

from ...ir import prim, sizes
from ...ir.builtin import PARAMETER, SET_PARAMETER, YIELD, yield_values
from ...ir.core import Block, Op, Value, leaves, map_arguments
from ...ir.opdef import Builder, Family, OpDef
from ...ir.program import Program
from ...ir.sizes import Expr
from ...ir.types import DType

# It has a kernel of its own, and so its results lie in new memory.
PART: OpDef[..., Any] = OpDef("onnxruntime.part", lambda inputs, *, number: None, Family.SELECTION)


def cut(program: Program, refused: Container[Op]) -> list[Program]:
    """Replace each run of ops that ONNX has with a `PART`, and return the programs that those are numbered by."""

    def is_fixed(op: Op) -> bool:
        is_source = op.definition.family is Family.SOURCE and not _symbols_read([op])
        return op not in refused and (is_source or (op.definition is PARAMETER and op["name"] in program.weights))

    def stays(op: Op) -> bool:
        is_stored = op.definition is SET_PARAMETER or (op.definition is PARAMETER and not is_fixed(op))
        return op in refused or is_stored or any(stays(inner) for region in op.regions for inner in region)

    parts: list[Program] = []

    def cut_block(block: Block) -> None:
        ops = [op for op in block if op.definition is not YIELD and not is_fixed(op)]
        for is_left, group in itertools.groupby(ops, stays):
            run = list(group)
            if is_left:
                for region in (region for op in run for region in op.regions):
                    cut_block(region)
            elif any(op.definition.family is not Family.SIZES for op in run):
                parts.append(_outlined(program, run, len(parts), is_fixed))

    cut_block(program.body)
    return parts


def _outlined(program: Program, ops: Sequence[Op], number: int, is_fixed: Callable[[Op], bool]) -> Program:
    inside = _with_inner(ops)
    made = {result for op in ops for result in op.results}
    read = [value for value in dict.fromkeys(x for op in ops for x in op.reads()) if value not in made]
    fed = [value for value in read if value.op is None or not is_fixed(value.op)]
    given = [result for op in ops for result in op.results if not inside.keys() >= result.users.keys()]
    shown = {size for value in fed for size in value.shape}
    defined = {symbol for op in inside for symbol in op.symbols}
    needed = [symbol for symbol in _symbols_read(inside) if symbol not in shown and symbol not in defined]
    found = [symbol for op in ops for symbol in op.symbols]

    with program.builder(after=ops[-1]) as outer:
        inputs = [*fed, *_as_tensor(needed)]
        part = outer.add(PART, {"inputs": tuple(inputs), "number": number}, [value.type for value in given])
    body = Block(Value(value.type, name=f"in{place}") for place, value in enumerate(inputs))
    own = dict(zip(inputs, body.arguments))
    with Builder(body, program.symbols) as inner:
        if needed:
            inner.add(prim.read_sizes, {"x": body.arguments[-1]}, symbols=needed)
        for value in read:
            if value not in own and value.op is not None:  # each part has its own copy of a constant
                own[value] = inner.add(value.op.definition, value.op.arguments, [value.type]).result
        for old, new in zip(given, part.results):
            old.replace_with(new, but=inside)
        for op in ops:
            body.insert(op)
        for op in inside:
            op.set_arguments(map_arguments(op.arguments, lambda x: own.get(x, x) if isinstance(x, Value) else x))
        outputs = [*given, *_as_tensor(found)]
        # A session must give something, even if it only checks.
        yield_values(outputs or [prim.full(0, shape=(), dtype=DType.i64)])
    if found:
        told = Value(outputs[-1].type, part)
        part.results = (*part.results, told)
        with program.builder(after=part) as outer:
            outer.add(prim.read_sizes, {"x": told}, symbols=found)
    return Program(body, tuple(f"out{place}" for place in range(len(body.outputs))), program.weights, program.symbols)


def _as_tensor(symbols: Sequence[Expr]) -> list[Value]:
    return [prim.constant(symbols, shape=(len(symbols),), dtype=DType.i64)] if symbols else []


def _with_inner(ops: Iterable[Op]) -> dict[Op, None]:
    return dict.fromkeys(each for op in ops for each in (op, *(x for region in op.regions for x in region.walk())))


def _symbols_read(ops: Iterable[Op]) -> list[Expr]:
    found: dict[Expr, None] = {}
    for op in ops:
        shapes = tuple(value.shape for value in (*op.operands, *op.results))
        for size in {leaf for leaf in leaves((*op.arguments.values(), shapes)) if isinstance(leaf, Expr)}:
            found.update(dict.fromkeys(map(sizes.from_atom, sizes.symbols(size))))
    return sorted(found, key=str)
