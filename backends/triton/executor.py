"""Runs a fused program on a device: lays out the arena, launches kernels, and replays what it has seen before."""

import collections
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from ...ir import prim
from ...ir.builtin import FUSION, PARAMETER, SET_PARAMETER, YIELD
from ...ir.core import Op, Value, map_arguments
from ...ir.errors import IrtoolError
from ...ir.opdef import Family, as_tuple
from ...ir.program import Program
from ...ir.types import Array, DType
from ..numpy.reference import evaluate
from ..runtime.device import ALIGNMENT, POINTER_ALIGNMENT, Device, Launch
from ..runtime.exchange import exchange
from ..runtime.kernel import LARGEST_SPLIT_TILE, MOST_SPLIT_PROGRAMS, KernelCall
from ..runtime.memory import Allocation, Buffer, DeviceStore, Pool
from ..walker import Walker
from .codegen import distinct_kernels
from .schedule.buffers import stored_results

_RESIDENT = (PARAMETER, prim.constant)
_NEEDS_NO_DATA = (*_RESIDENT, FUSION, SET_PARAMETER, YIELD, prim.require, prim.reshape)
_RECORDINGS_KEPT = 32
_INDEX_LIMIT = 2**31 - 2**20  # offsets are int32, and the last block may reach past the end


@attrs.define
class _Recording:
    """One run of a program that never reads data on the host, for one set of input shapes."""

    inputs: list[Buffer]
    launches: list[Launch]
    outputs: list[Buffer]
    updates: dict[str, Buffer]
    tables: list[Buffer]
    replay: Callable[[], None] | None = None


def host_ops(program: Program) -> list[Op]:
    """The ops of a fused program that compute on the CPU."""
    fused = {inner for op in program.body.walk() if op.definition is FUSION for inner in op.regions[0]}
    ops = (op for op in program.body.walk() if op not in fused and not op.regions)
    return [op for op in ops if op.results and op.definition not in _NEEDS_NO_DATA and not op.has_effect]


def arena_layout(program: Program, nbytes: Callable[[Value], int]) -> tuple[dict[Value, int], int]:
    """The offset of each input and each planned result, and the size of the whole."""
    slots: dict[Value | int, list[Value]] = {value: [value] for value in program.body.arguments}
    for op in program.body:
        for result, slot in zip(op.results, op["buffers"] or ()) if op.definition is FUSION else ():
            if slot is not None:
                slots.setdefault(slot, []).append(result)
    lengths = (-(-max(map(nbytes, values)) // ALIGNMENT) * ALIGNMENT for values in slots.values())
    starts = list(itertools.accumulate(lengths, initial=0))
    return {value: start for start, values in zip(starts, slots.values()) for value in values}, starts[-1]


class TritonExecutor(Walker[Buffer]):
    def __init__(self, program: Program, calls: Mapping[Op, KernelCall], device: Device, store: DeviceStore) -> None:
        super().__init__(program)
        self._store, self._stored = store, stored_results(program)
        self._live = [
            name for name in {**program.parameters, **program.updates} if name in store or name in program.updates
        ]
        self._batch: list[tuple[KernelCall, Launch, Sequence[Buffer]]] = []
        self._tables: list[Buffer] = []
        self._device, self._calls, self._pool = device, calls, Pool(device)
        self._is_replayable = all(op.definition in _NEEDS_NO_DATA for op in program.body)
        self._recordings: collections.OrderedDict[tuple[int, ...], _Recording] = collections.OrderedDict()
        self._launches: list[Launch] = []
        self._offsets: dict[Value, int] = {}
        fused = {inner for op in calls for inner in op.regions[0]}
        data = (op for op in program.body.walk() if op.definition in _RESIDENT and op not in fused)
        resident = {op: self._data(op) for op in data if op.definition is not PARAMETER or op["name"] not in store}
        device.load(distinct_kernels(calls.values()))
        self._arena = Allocation.on(device, 0)
        self._resident = {op: Buffer.holding(x, device) for op, x in resident.items()}
        self._scratch: list[Buffer] = []
        if any(call.kernel.can_split for call in calls.values()):
            partials = Allocation.on(device, 4 * (count := MOST_SPLIT_PROGRAMS * LARGEST_SPLIT_TILE))
            arrivals = Buffer.holding(np.zeros(MOST_SPLIT_PROGRAMS, "int32"), device)
            self._scratch = [Buffer(partials, partials.address, (count,), DType.f32), arrivals]
        # Each kernel's flags start on a pointer-aligned boundary.
        self._fault_messages: list[str] = []
        self._first_fault: dict[Op, int] = {}
        for op, call in calls.items():
            self._first_fault[op] = len(self._fault_messages)
            self._fault_messages += [*call.faults, *[""] * (-len(call.faults) % 4)]
        flags = np.zeros(len(self._fault_messages), "int32")
        self._faults = Buffer.holding(flags, device)

    def _data(self, op: Op) -> Array:
        if op.definition is PARAMETER:
            return self.program.weights.checked(op["name"], op.result.type)
        return evaluate(op.definition, op.arguments, [op.result.dtype])[0]

    def run(self, feeds: Sequence[Array], symbols: Mapping[str, int]) -> list[Array]:
        current = self._store.current
        places = (current[name].address if name in current else 0 for name in self._live)
        self.symbols, key = dict(symbols), (*symbols.values(), *places)
        recording = self._recordings.get(key)
        inputs = recording.inputs if recording else self._lay_out()
        for buffer, array in zip(inputs, feeds):
            buffer.upload(self._device, array)
        if recording is None:
            self._launches, self._batch, self._tables = [], [], []
            recording = _Recording(inputs, self._launches, self.walk(inputs), self.updates, self._tables)
            if self._is_replayable:
                self._recordings[key] = recording
                if len(self._recordings) > _RECORDINGS_KEPT:
                    self._recordings.popitem(last=False)
        elif recording.launches:
            # Capturing waits for a shape's second call, since many shapes never come again.
            self._recordings.move_to_end(key)
            recording.replay = recording.replay or self._device.capture(recording.launches)
            recording.replay()
        self._raise_faults()
        results = [buffer.download(self._device) for buffer in recording.outputs]
        self._store.commit(recording.updates)
        return results

    def _lay_out(self) -> list[Buffer]:
        self._offsets, total = arena_layout(self.program, lambda value: max(self.size(value.type.nbytes), 0))
        if total > self._arena.nbytes:
            self._recordings.clear()
            self._arena = Allocation.on(self._device, 0)  # give the old one back first
            self._arena = Allocation.on(self._device, total)
        return [self.empty(value) for value in self.program.body.arguments]

    def empty(self, like: Value) -> Buffer:
        shape = tuple(map(self.size, like.shape))
        if like in self._stored:
            return self._store.spare(self._stored[like], shape, like.dtype)
        if like in self._offsets:
            return Buffer(self._arena, self._arena.address + self._offsets[like], shape, like.dtype)
        memory = self._pool.take(math.prod(shape) * like.dtype.itemsize)
        return Buffer(memory, memory.address, shape, like.dtype)

    def row(self, tensor: Buffer, index: int) -> Buffer:
        view = tensor.row(index)
        address, nbytes = view.span
        if address % POINTER_ALIGNMENT == 0:
            return view
        memory = self._pool.take(nbytes)
        self._device.copy(memory.address, address, nbytes)
        return attrs.evolve(view, memory=memory, address=memory.address)

    def set_row(self, tensor: Buffer, index: int, row: Buffer) -> None:
        if math.prod(row.shape):
            self._device.copy(tensor.row(index).address, *row.span)

    def execute(self, op: Op, arguments: dict[str, Any]) -> Sequence[Buffer]:
        if op in self._resident:
            return [self._resident[op]]
        if op.definition is PARAMETER:
            return [self._store.current[op["name"]]]
        if op.definition is prim.reshape:
            return [attrs.evolve(arguments["x"], shape=arguments["shape"])]
        if op.definition is FUSION:
            return self._launch(op, arguments["inputs"])
        if op.definition.family is Family.COLLECTIVE:
            return exchange(op, as_tuple(arguments[op.definition.parameters[0]]), self._device, self._pool)
        arguments = map_arguments(arguments, lambda leaf: self.to_host(leaf) if isinstance(leaf, Buffer) else leaf)
        results = evaluate(op.definition, arguments, [result.dtype for result in op.results])
        return [Buffer.holding(array, self._device, self._pool) for array in results]

    def _launch(self, op: Op, inputs: Sequence[Buffer]) -> list[Buffer]:
        call = self._calls[op]
        inside = (result for inner in op.regions[0] for result in inner.results)
        if any(self.size(value.numel) >= _INDEX_LIMIT for value in (*op.operands, *inside)):
            raise IrtoolError(f"a tensor has {_INDEX_LIMIT} elements or more, which the Triton backend cannot index")
        outputs = [self.empty(result) for result in op.results]
        writes = [buffer.span for buffer in outputs]
        has_work = any(nbytes for _, nbytes in writes)
        writes += [(self._faults.address + 4 * self._first_fault[op], 4 * len(call.faults))] if call.faults else []
        sizes, extents = tuple(map(self.size, call.sizes)), tuple(map(self.size, call.extents))
        scratch = tuple(buffer.span for buffer in self._scratch if call.kernel.can_split)
        launch = Launch(call.kernel, tuple(buffer.span for buffer in inputs), tuple(writes), sizes, extents, scratch)
        if call.table_offset is not None:
            self._batch.append((call, launch, [*inputs, *outputs]))  # their memory must last until the launch
            if not call.is_launched:
                return outputs
            launch, has_work = self._batched(), True
        if has_work:
            self._device.launch(launch)
            if self._is_replayable:
                self._launches.append(launch)
        return outputs

    def _batched(self) -> Launch:
        members = [launch for _, launch, _ in sorted(self._batch, key=lambda member: member[0].table_offset or 0)]
        addresses = [address for launch in members for address, _ in (*launch.reads, *launch.writes)]
        self._tables.append(table := Buffer.holding(np.array(addresses, "int64"), self._device, self._pool))
        self._batch = []
        reads = (table.span, *(span for launch in members for span in launch.reads))
        return Launch(members[0].kernel, reads, tuple(span for launch in members for span in launch.writes), (), ())

    def to_host(self, tensor: Buffer) -> Array:
        self._raise_faults()
        return tensor.download(self._device)

    def _raise_faults(self) -> None:
        flags = self._faults.download(self._device)
        if flags.any():
            self._faults.upload(self._device, np.zeros_like(flags))
            where, _, message = self._fault_messages[int(flags.argmax())].partition(": ")
            raise IrtoolError(message, where)
