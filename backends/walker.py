"""The host program: walks a block, following control flow and keeping track of sizes."""

import abc
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

from ..ir import prim, sizes
from ..ir.builtin import IF, SCAN, SET_PARAMETER, WHILE, YIELD
from ..ir.core import Block, Op, Value, map_arguments
from ..ir.errors import IrtoolError
from ..ir.program import Program
from ..ir.sizes import Expr, Size
from ..ir.types import Array

T = TypeVar("T")


class Store(Protocol):
    """The variables that outlive a run, wherever the backend keeps them."""

    def __contains__(self, name: object, /) -> bool: ...
    def __getitem__(self, name: str, /) -> Array: ...
    def __setitem__(self, name: str, array: Array, /) -> None: ...


class UnmetRequirement(IrtoolError):
    """The sizes of this run are not what the program assumed. It may still run once rebuilt for them."""


def check_requirement(op: Op, symbols: Mapping[str, int]) -> None:
    left, right = sizes.evaluate(op["left"], symbols), sizes.evaluate(op["right"], symbols)
    if not (left == right if op["relation"] == "==" else left >= right):
        wanted = "be" if op["relation"] == "==" else "be at least"
        raise UnmetRequirement(f"a size that must {wanted} {right} is {left}", op.where)


def input_requirements(program: Program) -> list[Op]:
    """The requirements that can be checked before anything runs."""
    requirements = (op for op in program.body if op.definition is prim.require)
    return [op for op in requirements if not any(map(sizes.depends_on_data, (op["left"], op["right"])))]


class Walker(abc.ABC, Generic[T]):
    """Runs one program, one call at a time. `T` is how the backend holds a tensor."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.symbols: dict[str, int] = {}
        self.updates: dict[str, T] = {}  # what this run will store, if it succeeds
        self._values: dict[Value, T] = {}
        self._steps: dict[Block, list[tuple[Op, list[Value]]]] = {}

    @abc.abstractmethod
    def run(self, feeds: Sequence[Array], symbols: Mapping[str, int]) -> list[Array]: ...

    @abc.abstractmethod
    def execute(self, op: Op, arguments: dict[str, Any]) -> Sequence[T]: ...

    @abc.abstractmethod
    def to_host(self, tensor: T) -> Array: ...

    @abc.abstractmethod
    def empty(self, like: Value) -> T: ...

    @abc.abstractmethod
    def row(self, tensor: T, index: int) -> T: ...

    @abc.abstractmethod
    def set_row(self, tensor: T, index: int, row: T) -> None: ...

    def size(self, size: Size) -> int:
        return sizes.evaluate(size, self.symbols)

    def walk(self, inputs: Sequence[T]) -> list[T]:
        self.updates = {}
        try:
            return self.run_block(self.program.body, inputs)
        finally:
            self._values.clear()

    def run_block(self, block: Block, inputs: Iterable[T]) -> list[T]:
        values = self._values
        values.update(zip(block.arguments, inputs))
        if block not in self._steps:
            self._steps[block] = _with_last_uses(block)
        for op, finished in self._steps[block]:
            try:
                results = self._step(op)
            except IrtoolError as error:
                error.at(op.where)
                raise
            self._bind_symbols(op, results)
            values.update(zip(op.results, results))
            for value in finished:
                del values[value]
        return [values[value] for value in block.outputs]

    def _step(self, op: Op) -> Sequence[T]:
        if op.definition is prim.require:
            check_requirement(op, self.symbols)
            return ()
        arguments = map_arguments(op.arguments, self._resolve)
        if op.definition is prim.read_sizes:
            self.symbols.update(zip(map(str, op.symbols), self.to_host(arguments["x"]).ravel().tolist()))
            return ()
        if op.definition is SET_PARAMETER:
            self.updates[op["name"]] = arguments["value"]
            return ()
        if op.definition is IF:
            return self.run_block(op.regions[0 if self.to_host(arguments["condition"]).item() else 1], ())
        if op.definition is WHILE:
            condition, carried = arguments["condition"], arguments["carried"]
            while self.to_host(condition).item():
                self._bind_symbols(op, carried)
                condition, *carried = self.run_block(op.regions[0], carried)
            return list(carried)
        if op.definition is SCAN:
            return self._scan(op, **arguments)
        return self.execute(op, arguments)

    def _scan(self, op: Op, carried: Sequence[T], xs: Sequence[T], reverse: bool) -> list[T]:
        count, steps = len(carried), range(self.size(op["xs"][0].shape[0]))
        stacks = [self.empty(result) for result in op.results[count:]]
        for step in reversed(steps) if reverse else steps:
            results = self.run_block(op.regions[0], [*carried, *(self.row(x, step) for x in xs)])
            carried = results[:count]
            for stack, row in zip(stacks, results[count:]):
                self.set_row(stack, step, row)
        return [*carried, *stacks]

    def _resolve(self, leaf: Any) -> Any:
        return self._values[leaf] if isinstance(leaf, Value) else self.size(leaf) if isinstance(leaf, Expr) else leaf

    def _bind_symbols(self, op: Op, tensors: Sequence[Any]) -> None:
        for result, tensor in zip(op.results, tensors) if op.symbols else ():
            self.symbols.update((str(a), b) for a, b in zip(result.shape, tensor.shape) if a in op.symbols)


def _with_last_uses(block: Block) -> list[tuple[Op, list[Value]]]:
    """Each op, with the values of the block that are no longer needed after it."""
    ops = list(block)
    last = {value: op for op in ops for value in (*op.results, *op.reads())}
    finished: dict[Op, list[Value]] = {op: [] for op in ops}
    for value, op in last.items():
        if value.op is not None and value.op.block is block:
            finished[op].append(value)
    return [(op, finished[op]) for op in ops if op.definition is not YIELD]
