"""Runs a fused program on a device: lays out the arena, launches kernels, and replays what it has seen before."""

import collections
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from ...ir import prim
from ...ir.builtin import FUSION, PARAMETER, YIELD
from ...ir.core import Op, Value, map_arguments
from ...ir.errors import IrtoolError
from ...ir.program import Program
from ...ir.reference import evaluate
from ...ir.types import Array, DType
from ..walker import Walker
from .codegen import distinct_kernels
from .device import ALIGNMENT, POINTER_ALIGNMENT, Allocation, Device, Launch, Pool, Span
from .kernel import KernelCall

_RESIDENT = (PARAMETER, prim.constant)
_NEEDS_NO_DATA = (*_RESIDENT, FUSION, YIELD, prim.require, prim.reshape)
_RECORDINGS_KEPT = 32
_INDEX_LIMIT = 2**31 - 2**20  # offsets are int32, and the last block may reach past the end


@attrs.frozen
class Buffer:
    memory: Allocation
    address: int
    shape: tuple[int, ...]
    dtype: DType

    @property
    def span(self) -> Span:
        return self.address, math.prod(self.shape) * self.dtype.itemsize

    def row(self, index: int) -> "Buffer":
        nbytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        return attrs.evolve(self, address=self.address + index * nbytes, shape=self.shape[1:])


@attrs.define
class _Recording:
    """One run of a program that never reads data on the host, for one set of input shapes."""

    inputs: list[Buffer]
    launches: list[Launch]
    outputs: list[Buffer]
    replay: Callable[[], None] | None = None


def host_ops(program: Program) -> list[Op]:
    """The ops of a fused program that compute on the CPU."""
    fused = {inner for op in program.body.walk() if op.definition is FUSION for inner in op.regions[0]}
    ops = (op for op in program.body.walk() if op not in fused and not op.regions)
    return [op for op in ops if op.results and op.definition not in _NEEDS_NO_DATA]


def arena_layout(program: Program, nbytes: Callable[[Value], int]) -> tuple[dict[Value, int], int]:
    """The offset of each input and each planned result, and the size of the whole."""
    slots: dict[Value | int, list[Value]] = {value: [value] for value in program.body.arguments}
    for op in program.body:
        for result, slot in zip(op.results, op["buffers"] or ()) if op.definition is FUSION else ():
            slots.setdefault(slot, []).append(result)
    lengths = (-(-max(map(nbytes, values)) // ALIGNMENT) * ALIGNMENT for values in slots.values())
    starts = list(itertools.accumulate(lengths, initial=0))
    return {value: start for start, values in zip(starts, slots.values()) for value in values}, starts[-1]


class TritonExecutor(Walker[Buffer]):
    def __init__(self, program: Program, calls: Mapping[Op, KernelCall], device: Device) -> None:
        super().__init__(program)
        self._device, self._calls, self._pool = device, calls, Pool(device)
        self._is_replayable = all(op.definition in _NEEDS_NO_DATA for op in program.body)
        self._recordings: collections.OrderedDict[tuple[int, ...], _Recording] = collections.OrderedDict()
        self._launches: list[Launch] = []
        self._offsets: dict[Value, int] = {}
        fused = {inner for op in calls for inner in op.regions[0]}
        resident = {op: self._data(op) for op in program.body.walk() if op.definition in _RESIDENT and op not in fused}
        device.load(distinct_kernels(calls.values()))
        self._arena = Allocation.on(device, 0)
        self._resident = {op: self._to_device(x, Allocation.on(device, x.nbytes)) for op, x in resident.items()}
        # Each kernel's flags start on a pointer-aligned boundary.
        self._fault_messages: list[str] = []
        self._first_fault: dict[Op, int] = {}
        for op, call in calls.items():
            self._first_fault[op] = len(self._fault_messages)
            self._fault_messages += [*call.faults, *[""] * (-len(call.faults) % 4)]
        flags = np.zeros(len(self._fault_messages), "int32")
        self._faults = self._to_device(flags, Allocation.on(device, flags.nbytes))

    def _data(self, op: Op) -> Array:
        if op.definition is PARAMETER:
            return self.program.weights.checked(op["name"], op.result.type)
        return evaluate(op.definition, op.arguments, [op.result.dtype])[0]

    def run(self, feeds: Sequence[Array], symbols: Mapping[str, int]) -> list[Array]:
        self.symbols, key = dict(symbols), tuple(symbols.values())
        recording = self._recordings.get(key)
        inputs = recording.inputs if recording else self._lay_out()
        for buffer, array in zip(inputs, feeds):
            self._upload(buffer, array)
        if recording is None:
            self._launches = []
            recording = _Recording(inputs, self._launches, self.walk(inputs))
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
        return [self._download(buffer) for buffer in recording.outputs]

    def _lay_out(self) -> list[Buffer]:
        self._offsets, total = arena_layout(self.program, lambda value: max(self.size(value.type.nbytes), 0))
        if total > self._arena.nbytes:
            self._recordings.clear()
            self._arena = Allocation.on(self._device, 0)  # give the old one back first
            self._arena = Allocation.on(self._device, total)
        return [self.empty(value) for value in self.program.body.arguments]

    def empty(self, like: Value) -> Buffer:
        shape = tuple(map(self.size, like.shape))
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
        if op.definition is prim.reshape:
            return [attrs.evolve(arguments["x"], shape=arguments["shape"])]
        if op.definition is FUSION:
            return self._launch(op, arguments["inputs"])
        arguments = map_arguments(arguments, lambda leaf: self.to_host(leaf) if isinstance(leaf, Buffer) else leaf)
        results = evaluate(op.definition, arguments, [result.dtype for result in op.results])
        return [self._to_device(array, self._pool.take(array.nbytes)) for array in results]

    def _launch(self, op: Op, inputs: Sequence[Buffer]) -> list[Buffer]:
        call = self._calls[op]
        inside = (result for inner in op.regions[0] for result in inner.results)
        if any(self.size(value.numel) >= _INDEX_LIMIT for value in (*op.operands, *inside)):
            raise IrtoolError(f"a tensor has {_INDEX_LIMIT} elements or more, which the Triton backend cannot index")
        outputs = [self.empty(result) for result in op.results]
        writes = [buffer.span for buffer in outputs]
        if any(nbytes for _, nbytes in writes):
            writes += [(self._faults.address + 4 * self._first_fault[op], 4 * len(call.faults))] if call.faults else []
            sizes, extents = tuple(map(self.size, call.sizes)), tuple(map(self.size, call.extents))
            launch = Launch(call.kernel, tuple(buffer.span for buffer in inputs), tuple(writes), sizes, extents)
            self._device.launch(launch)
            if self._is_replayable:
                self._launches.append(launch)
        return outputs

    def to_host(self, tensor: Buffer) -> Array:
        self._raise_faults()
        return self._download(tensor)

    def _raise_faults(self) -> None:
        flags = self._download(self._faults)
        if flags.any():
            self._upload(self._faults, np.zeros_like(flags))
            where, _, message = self._fault_messages[int(flags.argmax())].partition(": ")
            raise IrtoolError(message, where)

    def _to_device(self, array: Array, memory: Allocation) -> Buffer:
        self._upload(buffer := Buffer(memory, memory.address, array.shape, DType(array.dtype.name)), array)
        return buffer

    def _upload(self, buffer: Buffer, array: Array) -> None:
        if array.size:
            self._device.upload(buffer.address, array)

    def _download(self, buffer: Buffer) -> Array:
        array = np.empty(buffer.shape, buffer.dtype.value)
        if array.size:
            self._device.download(buffer.address, array)
        return array
