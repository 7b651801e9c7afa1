"""Turns a fused program into a plan."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

from ...ir import prim, sizes
from ...ir.builtin import FUSION, IF, PARAMETER, SCAN, SET_PARAMETER, WHILE, YIELD
from ...ir.core import Block, Op, Value, map_arguments
from ...ir.folds import fold
from ...ir.opdef import Family, OpDef
from ...ir.program import Program
from ...ir.sizes import Expr, Size
from ...ir.types import Array, DType, TensorType
from ...passes.optimise.folding import fresh_names
from ..base import input_requirements
from ..runtime import plan
from ..runtime.collectives import Collective
from ..runtime.kernel import LARGEST_SPLIT_TILE, POINTER_ALIGNMENT, Kernel
from ..runtime.plan import Number, Plan, Register, Span, Tensor
from .schedule.buffers import kernel_result
from .steps import StepWriter
from .templates.nest import KernelCall

# Adds the steps of an op that the backend runs whole.
Launcher = Callable[["Planner", Op], None]
_FLAGS = 0  # the buffer
_FLAGS_ALIGNED = POINTER_ALIGNMENT // DType.i32.itemsize


class Planner:
    def __init__(
        self, program: Program, calls: Mapping[Op, KernelCall], launchers: Mapping[OpDef[..., Any], Launcher]
    ) -> None:
        self.steps = StepWriter()
        self._program, self._calls, self._launchers = program, calls, launchers
        self._buffer_count = 1
        self._shared: dict[Hashable, int] = {}
        self._places: dict[Value, tuple[int, Number]] = {}  # a buffer and an offset
        self._destinations: dict[Value, int] = {}  # where a kernel is to put a result, to spare a copy
        self._lent: set[int] = set()  # the buffers whose memory the runtime supplies
        self._kernels: dict[Kernel, int] = {}
        self._parameters: dict[str, Tensor] = {}
        self._faults: list[tuple[str, str]] = []
        self._arrivals: list[Span] = []
        self._batch: list[tuple[int, list[Span], list[Span]]] = []
        self._constant_names = fresh_names(program)

    def make(self) -> Plan:
        body, updates = self._program.body, self._program.updates
        symbols = dict.fromkeys(size for value in body.arguments for size in value.shape if isinstance(size, Expr))
        registers = tuple((symbol.text, self.steps.define(symbol)) for symbol in symbols)
        with self.steps.block(shares_sizes=True) as setup:
            for op in input_requirements(self._program):
                self._require(op)
            for value in body.arguments:
                self.new(value)
            inputs = tuple(map(self._tensor, body.arguments))
        spares = [self._lent_buffer() for _ in updates]
        with self.steps.block() as steps:
            self._block(body, list(zip(updates.values(), spares)))
            outputs = tuple(map(self._tensor, body.outputs))
        stored = [self._whole(buffer, value.type) for value, buffer in zip(updates.values(), spares)]
        return Plan(
            register_count=self.steps.register_count,
            buffer_count=self._buffer_count,
            kernels=tuple(self._kernels),
            symbols=registers,
            inputs=inputs,
            outputs=outputs,
            parameters=tuple(self._parameters.items()),
            updates=tuple(zip(updates, stored)),
            zeroed=(Span(_FLAGS, len(self._faults) * DType.i32.itemsize), *self._arrivals),
            faults=tuple(self._faults),
            setup=tuple(setup),
            steps=tuple(steps),
        )

    # What the launcher of a claimed op uses.

    def span(self, value: Value) -> Span:
        buffer, offset = self._places[value]
        return Span(buffer, self.steps.number(value.type.nbytes), offset)

    def new(self, value: Value, slot: Hashable = None) -> Span:
        """Give a value memory. Values with the same `slot` share it."""
        buffer = self._destinations[value] if value in self._destinations else self._buffer(slot)
        self._places[value] = buffer, 0
        return self._reserved(buffer, value.type.nbytes)

    def alias(self, value: Value, source: Value) -> None:
        """`value` is `source`, or its first bytes."""
        self._places[value] = self._places[source]

    def scratch(self, name: Hashable, nbytes: Size) -> Span:
        """Memory that lasts only for one op, and that all who give this name share."""
        return self._reserved(self._buffer(name), nbytes)

    def flags(self, faults: Sequence[tuple[str, str]]) -> Span:
        """An int32 for each place and cause, which a kernel sets to raise it."""
        offset = len(self._faults) * DType.i32.itemsize
        self._faults += [*faults, *[("", "")] * (-len(faults) % _FLAGS_ALIGNED)]
        return Span(_FLAGS, len(faults) * DType.i32.itemsize, offset)

    def launch(
        self, kernel: Kernel, pointers: Iterable[Span], arguments: Iterable[Size], extents: Iterable[Size]
    ) -> None:
        place = self._kernels.setdefault(kernel, len(self._kernels))
        arguments_and_extents = (tuple(map(self.steps.number, each)) for each in (arguments, extents))
        self.steps.add_work(plan.Launch(place, tuple(pointers), *arguments_and_extents))

    # Buffers.

    def _buffer(self, name: Hashable = None) -> int:
        if name in self._shared:
            return self._shared[name]
        self._buffer_count += 1
        if name is not None:
            self._shared[name] = self._buffer_count - 1
        return self._buffer_count - 1

    def _lent_buffer(self) -> int:
        self._lent.add(buffer := self._buffer())
        return buffer

    def _reserved(self, buffer: int, nbytes: Size) -> Span:
        span = Span(buffer, self.steps.number(nbytes))
        if buffer not in self._lent:
            self.steps.reserve(buffer, span.nbytes)
        return span

    def _tensor(self, value: Value) -> Tensor:
        return Tensor(self.span(value), value.dtype, tuple(map(self.steps.number, value.shape)))

    def _whole(self, buffer: int, type: TensorType) -> Tensor:
        span = Span(buffer, self.steps.number(type.nbytes))
        return Tensor(span, type.dtype, tuple(map(self.steps.number, type.shape)))

    def _copy(self, value: Value, buffer: int) -> None:
        target = self._reserved(buffer, value.type.nbytes)
        if self._places[value] != (buffer, 0) and target.nbytes != 0:
            self.steps.add_work(plan.Copy(target, self.span(value)))

    # Ops.

    def _block(self, block: Block, results: Sequence[tuple[Value, int]]) -> None:
        """Plan a block so that each of these values ends up in its buffer."""
        for value, buffer in results:
            if (made := kernel_result(value, block)) is not None:
                self._destinations.setdefault(made, buffer)
        for op in block:
            self._op(op)
        for value, buffer in results:
            self._copy(value, buffer)

    def _op(self, op: Op) -> None:
        if op.definition in self._launchers:
            self._limit(op, (*op.operands, *op.results))
            self._launchers[op.definition](self, op)
        elif op.definition.family is Family.COLLECTIVE:
            self._collective(op)
        elif op.definition not in (YIELD, SET_PARAMETER):
            _STEPS.get(op.definition, Planner._host_op)(self, op)

    def _parameter(self, op: Op) -> None:
        self._stored(op["name"], op.result)

    def _constant(self, op: Op) -> None:
        name = next(self._constant_names)
        self._program.weights.provide(name, functools.partial(_constant_array, op.arguments))
        self._stored(name, op.result)

    def _stored(self, name: str, value: Value) -> None:
        if name not in self._parameters:
            self._parameters[name] = self._whole(self._lent_buffer(), value.type)
        self._places[value] = self._parameters[name].span.buffer, 0

    def _reshape(self, op: Op) -> None:
        self.alias(op.result, op["x"])

    def _require(self, op: Op) -> None:
        left, right = self.steps.number(op["left"]), self.steps.number(op["right"])
        self.steps.check(plan.Require(left, op["relation"], right, op.where), (left, op["relation"], right))

    def _limit(self, op: Op, values: Iterable[Value]) -> None:
        for count in map(self.steps.number, dict.fromkeys(value.numel for value in values)):
            if not isinstance(count, int) or count >= plan.INDEX_LIMIT:
                self.steps.check(plan.Limit(count, op.where), count)

    def _read_sizes(self, op: Op) -> None:
        source = self._tensor(op["x"])
        self.steps.add(plan.ReadSizes(source, tuple(map(self.steps.define, op.symbols))))

    def _fusion(self, op: Op) -> None:
        call = self._calls[op]
        self._limit(op, [*op.operands, *(result for inner in op.regions[0] for result in inner.results)])
        slots = [None if slot is None else (op.block, slot) for slot in op["buffers"] or [None] * len(op.results)]
        reads, writes = list(map(self.span, op["inputs"])), list(map(self.new, op.results, slots))
        has_work = any(span.nbytes != 0 for span in writes)
        if call.faults:
            writes.append(self.flags(call.faults))
        if call.table_offset is not None:
            self._batch.append((call.table_offset, reads, writes))
            if call.is_launched:
                self._launch_batch(call.kernel)
        elif has_work:
            self.launch(call.kernel, [*reads, *writes, *self._split_scratch(call.kernel)], call.sizes, call.extents)

    def _split_scratch(self, kernel: Kernel) -> list[Span]:
        """A tile of partial sums for each program, and a count of the parts of each tile that have arrived."""
        if not kernel.split_programs:
            return []
        self._arrivals = [Span(self._buffer("arrivals"), kernel.split_programs * DType.i32.itemsize)]
        partials = self.scratch("partials", kernel.split_programs * LARGEST_SPLIT_TILE * DType.f32.itemsize)
        return [partials, *self._arrivals]

    def _launch_batch(self, kernel: Kernel) -> None:
        members, self._batch = sorted(self._batch, key=lambda member: member[0]), []
        listed = tuple(span for _, reads, writes in members for span in reads + writes)
        table = Span(self._buffer(), len(listed) * DType.i64.itemsize)
        self.steps.add_table(plan.Table(table.buffer, listed))
        all_reads = [span for _, reads, _ in members for span in reads]
        all_writes = [span for _, _, writes in members for span in writes]
        self.launch(kernel, [table, *all_reads, *all_writes], (), ())

    def _host_op(self, op: Op) -> None:
        def planned(leaf: Any) -> Any:
            if isinstance(leaf, Value):
                return self._tensor(leaf)
            return self.steps.number(leaf) if isinstance(leaf, Expr) else leaf

        arguments = tuple(map_arguments(op.arguments, planned).items())
        self._places |= {result: (self._buffer(), 0) for result in op.results}
        results = tuple((self._places[result][0], result.dtype) for result in op.results)
        self.steps.add(plan.HostOp(op.name, arguments, results, self._define_symbols(op), op.where))

    def _define_symbols(self, op: Op) -> tuple[tuple[Register, int, int], ...]:
        """A register for each size that the op defines, and a result and an axis that have that size."""
        axes = {size: (at, axis) for at, result in enumerate(op.results) for axis, size in enumerate(result.shape)}
        return tuple((self.steps.define(symbol), *axes[symbol]) for symbol in op.symbols if symbol in axes)

    def _collective(self, op: Op) -> None:
        if op.definition is prim.all_gather:
            source, target = self.span(op["x"]), self.new(op.result)
        else:
            source = target = self._bucket(op)
        self.steps.add(plan.Exchange(Collective.of(op), op.operands[0].dtype, source, target, op.where))

    def _bucket(self, op: Op) -> Span:
        """Copies of the operands side by side, which become the results."""
        lengths = (sizes.ceildiv(x.type.nbytes, POINTER_ALIGNMENT) * POINTER_ALIGNMENT for x in op.operands)
        *starts, total = itertools.accumulate(lengths, initial=0)
        bucket = self._reserved(self._buffer(), total)
        for x, result, start in zip(op.operands, op.results, starts):
            self._places[result] = bucket.buffer, self.steps.number(start)
            self.steps.add_work(plan.Copy(self.span(result), self.span(x)))
        return bucket

    # Control flow.

    def _set_symbols(self, symbols: Iterable[tuple[Register, int, int]], values: Sequence[Value]) -> None:
        self.steps.assign({register: self.steps.number(values[at].shape[axis]) for register, at, axis in symbols})

    def _if(self, op: Op) -> None:
        symbols, buffers, branches = self._define_symbols(op), [self._buffer() for _ in op.results], []
        for region in op.regions:
            with self.steps.block() as steps:
                self._block(region, list(zip(region.outputs, buffers)))
                self._set_symbols(symbols, region.outputs)
            branches.append(tuple(steps))
        self.steps.add(plan.If(self._tensor(op["condition"]), *branches))
        self._places |= {result: (buffer, 0) for result, buffer in zip(op.results, buffers)}

    def _while(self, op: Op) -> None:
        """A pass reads one buffer for each value, the condition among them, and writes another. Then the two swap."""
        (region,), symbols = op.regions, self._define_symbols(op)
        current = [self._buffer() for _ in region.outputs]
        for value, buffer in zip((op["condition"], *op["carried"]), current):
            self._copy(value, buffer)
        self._set_symbols(symbols, op["carried"])
        for values in region.arguments, op.results:
            self._places |= {value: (buffer, 0) for value, buffer in zip(values, current[1:])}
        changing = [
            (new, buffer, self._buffer())
            for old, new, buffer in zip((None, *region.arguments), region.outputs, current)
            if new is not old
        ]
        with self.steps.block() as body:
            self._block(region, [(value, following) for value, _, following in changing])
            self._set_symbols(symbols, region.outputs[1:])
            for _, buffer, following in changing:
                self.steps.add(plan.Swap(buffer, following))
        self.steps.add(plan.While(self._whole(current[0], TensorType(DType.bool, ())), tuple(body)))

    def _scan(self, op: Op) -> None:
        (region,), count = op.regions, len(op["carried"])
        reads = tuple(self._rows(x, self.span(x)) for x in op["xs"])
        writes = tuple(self._rows(stack, self.new(stack)) for stack in op.results[count:])
        results = [(value, rows.row) for value, rows in zip(region.outputs[count:], writes)]
        row_of, carried = dict(results), []
        for start, end, following in zip(op["carried"], op.results, region.outputs):
            state = self.new(end)
            self._copy(start, state.buffer)
            if following in row_of:
                carried.append(plan.Carried(state, self._lent_buffer(), row_of[following], None))
            else:
                carried.append(plan.Carried(state, self._lent_buffer(), self._lent_buffer(), self._buffer()))
                results.append((following, carried[-1].following))
        arguments = [*(each.current for each in carried), *(rows.row for rows in reads)]
        self._places |= {value: (buffer, 0) for value, buffer in zip(region.arguments, arguments)}
        length = self.steps.number(op["xs"][0].shape[0])
        with self.steps.block() as steps:
            self._block(region, results)
        # Without a step that reads data, no size can differ from one step to the next.
        is_straight = all(isinstance(step, plan.Preparation) for step in steps[:-1]) and _ends_in_run(steps)
        setup, body = (steps[:-1], steps[-1:]) if is_straight else ([], steps)
        self.steps.add(plan.Scan(length, op["reverse"], tuple(carried), reads, writes, tuple(setup), tuple(body)))

    def _rows(self, value: Value, whole: Span) -> plan.Rows:
        row_bytes = self.steps.number(TensorType(value.dtype, value.shape[1:]).nbytes)
        return plan.Rows(whole, self._lent_buffer(), row_bytes, self._buffer())


def _ends_in_run(steps: Sequence[plan.Step]) -> bool:
    return bool(steps) and isinstance(steps[-1], plan.Run)


def _constant_array(arguments: dict[str, Any]) -> Array:
    return fold(prim.constant.name, arguments, [arguments["dtype"]])[0]


_STEPS: dict[OpDef[..., Any], Launcher] = {
    PARAMETER: Planner._parameter,
    FUSION: Planner._fusion,
    IF: Planner._if,
    WHILE: Planner._while,
    SCAN: Planner._scan,
    prim.constant: Planner._constant,
    prim.reshape: Planner._reshape,
    prim.require: Planner._require,
    prim.read_sizes: Planner._read_sizes,
}
