"""Follows the variables of a block through its ops: every write becomes a new value."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from ..ir import pd
from ..ir.builtin import PARAMETER
from ..ir.core import Location, Value
from ..ir.errors import IrtoolError
from ..ir.opdef import as_tuple, current_builder
from ..ir.types import TensorType
from ..ir.verifier import MALFORMED
from .desc import DENSE, BlockDesc, OpDesc, VarDesc, dtype_of
from .legacy_op import RULES, LegacyOp
from .variables import Content, LodTensor, Unset

INTERFACE = ("feed", "fetch")


class Scope:
    """What each variable holds now. The scope of a sub-block keeps its writes to itself, outer variables included."""

    root: RootScope

    def __init__(self, parent: Scope, index: int) -> None:
        self.parent: Scope | None = parent
        self.root, self.index = parent.root, index
        self.written: dict[str, Content] = {}

    @property
    def block(self) -> BlockDesc:
        return self.root.blocks[self.index]

    def outwards(self) -> Iterator[Scope]:
        yield self
        if self.parent is not None:
            yield from self.parent.outwards()

    def declared(self, name: str) -> VarDesc:
        for scope in self.outwards():
            if name in scope.block.variables:
                return scope.block.variables[name]
        raise IrtoolError(f"the variable '{name}' is not declared")

    def content(self, name: str) -> Content:
        for scope in self.outwards():
            if name in scope.written:
                return scope.written[name]
        variable = self.declared(name)
        return self.root.parameter(variable) if variable.persistable else Unset()

    def tensor(self, name: str) -> LodTensor:
        content = self.content(name)
        if isinstance(content, Unset):
            raise IrtoolError(f"the variable '{name}' {content.reason}")
        return content

    def read(self, name: str) -> Value:
        return self.tensor(name).data

    def write(self, name: str, content: Content | Value) -> None:
        self.written[name] = LodTensor(content) if isinstance(content, Value) else content

    def run_block(self) -> None:
        builder = current_builder()
        outer = builder.location
        for index, op in enumerate(self.block.ops):
            if op.type not in INTERFACE:
                self._run(op, index)
        builder.location = outer

    def _run(self, desc: OpDesc, index: int) -> None:
        rule, op = RULES[desc.type], LegacyOp(desc, self)
        slots = {slot: names for slot, names in desc.outputs.items() if slot not in rule.kept and names}
        written = tuple(name for slot, names in slots.items() if slot not in rule.unused for name in names)
        current_builder().location = Location(self.index, index, desc.type, written)
        try:
            outputs = rule.build(op)
        except MALFORMED as error:
            raise IrtoolError(f"an attribute or input is malformed ({error})") from error
        op.check_all_read()
        for slot, names in slots.items():
            if outputs.get(slot, ()) is None:
                continue
            unused = Unset(f"is the {slot} output of {desc.type}, which irtool does not compute")
            results = [unused] * len(names) if slot in rule.unused else as_tuple(outputs.get(slot))
            if len(results) != len(names):
                raise IrtoolError(f"the output {slot} has {len(names)} variables, but the op gives {len(results)}")
            for name, result in zip(names, results):
                self.write(name, op.with_shared_lod(result) if isinstance(result, Value) else result)


class RootScope(Scope):
    """The scope of block 0. `stored` has the types of the weights as their files give them."""

    def __init__(self, blocks: Sequence[BlockDesc], stored: Mapping[str, TensorType]) -> None:
        self.parent, self.root, self.index, self.written = None, self, 0, {}
        self.blocks, self._stored, self._builder = blocks, stored, current_builder()
        self._bound: set[Value] = set()

    def write(self, name: str, content: Content | Value) -> None:
        content = LodTensor(content) if isinstance(content, Value) else content
        if isinstance(content, LodTensor):
            if content.data in self._bound:  # each variable needs a value of its own to be fetched by
                content = LodTensor(pd.assign(content.data), content.levels)
            self._bound.add(content.data)
        super().write(name, content)

    def parameter(self, variable: VarDesc) -> Content:
        """A weight is read in block 0, whichever block first asks for it."""
        name = variable.name
        if name not in self._stored and min(variable.dims, default=0) < 0:
            raise IrtoolError(f"the shape of '{name}' is known only from the weights, and none were found")
        type = self._stored.get(name) or TensorType(dtype_of(dense(variable).data_type), variable.dims)
        self.write(name, self._builder.add(PARAMETER, {"name": name}, [type]).result)
        return self.written[name]


def dense(variable: VarDesc) -> VarDesc:
    if variable.kind != DENSE:
        raise IrtoolError(f"the variable '{variable.name}' is not a dense tensor")
    return variable
