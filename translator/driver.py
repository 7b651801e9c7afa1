"""Turns a legacy program into SSA: every write of a variable becomes a new value."""

import collections
import itertools
from collections.abc import Mapping, Sequence

from ..ir import pd
from ..ir.builtin import parameter, yield_values
from ..ir.core import Block, Location, Value
from ..ir.errors import IrtoolError
from ..ir.opdef import Builder, SymbolSupply, as_tuple
from ..ir.program import Program
from ..ir.sizes import symbol
from ..ir.types import TensorType
from ..ir.verifier import MALFORMED
from . import rules  # noqa: F401 (fills RULES)
from .desc import DENSE, BlockDesc, OpDesc, VarDesc, decode_attribute, dtype_of
from .legacy_op import RULES, LegacyOp

_INTERFACE = ("feed", "fetch")


def check_supported(blocks: Sequence[BlockDesc]) -> None:
    counts = collections.Counter(op.type for block in blocks for op in block.ops)
    if missing := sorted(type for type in counts if type not in RULES and type not in _INTERFACE):
        raise IrtoolError(f"unsupported op types: {', '.join(f'{type} ({counts[type]})' for type in missing)}")


def translate(blocks: Sequence[BlockDesc], stored: Mapping[str, TensorType]) -> Program:
    """`stored` has the types of the weights as their files give them, which outrank the declared ones."""
    block = blocks[0]
    feeds = _interface(block, "feed") if any(op.type == "feed" for op in block.ops) else _unwritten(block)
    scope = _Scope(block, stored)
    body = Block(map(scope.feed, dict.fromkeys(feeds)))
    with Builder(body, SymbolSupply()) as builder:
        for index, op in enumerate(block.ops):
            if op.type not in _INTERFACE:
                scope.run(op, index, builder)
        builder.location = None
        fetches = tuple(dict.fromkeys(_interface(block, "fetch")))
        yield_values([scope.read(name) for name in fetches])
    for name, value in scope.values.items():
        value.name = name
    return Program(body, fetches, symbols=builder.symbols)


def _interface(block: BlockDesc, type: str) -> list[str]:
    """The variables that are fed or fetched, in the order of their columns, which is seldom that of the ops."""
    found = []
    for op in block.ops:
        if op.type == type:
            names = op.outputs.get("Out") if type == "feed" else op.inputs.get("X")
            column = decode_attribute(op.attributes["col"]) if "col" in op.attributes else None
            if not names or not isinstance(column, int):
                raise IrtoolError(f"a {type} op lacks its variable or its column")
            found.append((column, names[0]))
    return [name for _, name in sorted(found)]


def _unwritten(block: BlockDesc) -> list[str]:
    """The inputs of a program that was saved without feed ops."""
    written: set[str] = set()
    inputs = []
    for op in block.ops:
        read = (name for names in op.inputs.values() for name in names if name not in written)
        inputs += [name for name in read if name in block.variables and not block.variables[name].persistable]
        written.update(name for names in op.outputs.values() for name in names)
    return inputs


class _Scope:
    """The value that each variable holds now."""

    def __init__(self, block: BlockDesc, stored: Mapping[str, TensorType]) -> None:
        self.block, self.stored = block, stored
        self.values: dict[str, Value] = {}
        self.bound: set[Value] = set()
        self.uncomputed: dict[str, str] = {}
        self.input_sizes = (symbol(f"d{number}") for number in itertools.count())

    def declared(self, name: str) -> VarDesc:
        variable = self.block.variables.get(name)
        if variable is None:
            raise IrtoolError(f"the variable '{name}' is not declared")
        if variable.kind != DENSE:
            raise IrtoolError(f"the variable '{name}' is not a dense tensor")
        return variable

    def feed(self, name: str) -> Value:
        variable = self.declared(name)
        shape = tuple(size if size >= 0 else next(self.input_sizes) for size in variable.dims)
        return self.bind(name, Value(TensorType(dtype_of(variable.data_type), shape), name=name))

    def read(self, name: str) -> Value:
        if name in self.values:
            return self.values[name]
        if name in self.uncomputed:
            raise IrtoolError(f"the variable '{name}' is {self.uncomputed[name]}, which irtool does not compute")
        variable = self.declared(name)
        if not variable.persistable:
            raise IrtoolError(f"the variable '{name}' is read before anything writes it")
        if name not in self.stored and min(variable.dims, default=0) < 0:
            raise IrtoolError(f"the shape of '{name}' is known only from the weights, and none were found")
        type = self.stored.get(name) or TensorType(dtype_of(variable.data_type), variable.dims)
        return self.bind(name, parameter(name, type))

    def bind(self, name: str, value: Value) -> Value:
        if value in self.bound:
            value = pd.assign(value)  # so that each variable has a value of its own to be fetched by
        self.bound.add(value)
        self.values[name] = value
        return value

    def run(self, desc: OpDesc, index: int, builder: Builder) -> None:
        rule, op = RULES[desc.type], LegacyOp(desc, self.read)
        slots = {slot: names for slot, names in desc.outputs.items() if slot not in rule.kept and names}
        written = tuple(name for slot, names in slots.items() if slot not in rule.unused for name in names)
        builder.location = Location(0, index, desc.type, written)
        try:
            outputs = rule.build(op)
        except MALFORMED as error:
            raise IrtoolError(f"an attribute or input is malformed ({error})") from error
        op.check_all_read()
        for slot, names in slots.items():
            if slot in rule.unused:
                for name in names:
                    self.values.pop(name, None)
                    self.uncomputed[name] = f"the {slot} output of {desc.type}"
                continue
            if outputs.get(slot, ()) is None:
                continue
            values = as_tuple(outputs.get(slot))
            if len(values) != len(names):
                raise IrtoolError(f"the output {slot} has {len(names)} variables, but the op gives {len(values)}")
            for name, value in zip(names, values):
                self.bind(name, value)
