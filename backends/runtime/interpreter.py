"""Triton's interpreter as a device."""

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from ...ir.errors import IrtoolError
from ...ir.types import Array, DType
from .device import Device, Placed, Queue, Sink
from .dlpack import Borrowed, Feed
from .kernel import INTERPRETED_ELEMENTS, Integers, Kernel, Tiles, fitted_block
from .workers import Worker


class Interpreter(Device):
    """With `gpu_tiles` it uses the block sizes that a GPU would, which is far slower and meant for tests."""

    transport = "gloo"

    description = "the CPU, in Triton's interpreter"

    def __init__(self, *, gpu_tiles: bool = False) -> None:
        super().__init__()
        self.worker = Worker(f"{__package__}.interpreter_service", interpret=True)
        self._gpu_tiles = gpu_tiles
        self._freed: list[int] = []
        self._freeing = threading.Lock()

    def check_process(self) -> None:
        if self.is_inherited:
            raise IrtoolError("this model was built before a fork, and belongs to the parent; build it in the child")

    def allocate(self, nbytes: int) -> int:
        with self._freeing:
            if self._freed:
                self.worker.call("free", [self._freed.pop() for _ in range(len(self._freed))])
        address: int = self.worker.call("allocate", nbytes)
        return address

    def free(self, address: int) -> None:
        self._freed.append(address)

    def queue(self) -> Queue:
        return _Queue(self)

    def function(self, kernel: Kernel) -> "_Function":
        return _Function(kernel, self.worker, self._gpu_tiles)


class _Function:
    def __init__(self, kernel: Kernel, worker: Worker, gpu_tiles: bool) -> None:
        self._kernel, self._worker, self._gpu_tiles = kernel, worker, gpu_tiles

    def launch(self, sink: Sink, pointers: Integers, lengths: Integers, sizes: Integers, extents: Integers) -> None:
        kernel, spans = self._kernel, list(zip(pointers, lengths))
        tiles = kernel.candidates[0] if self._gpu_tiles else _largest_tiles(kernel, extents)
        programs = kernel.tile_counter(tiles)(extents)
        if kernel.split_programs:
            parts = kernel.parts(programs, extents[-1], tiles)
            programs, sizes = programs * parts, (*sizes, parts)
        if kernel.accumulates:
            sink.zero(*spans[kernel.reads])
        if programs:
            readable, writable = spans[: kernel.reads] + spans[len(spans) - kernel.rereads :], spans[kernel.reads :]
            arguments = pointers[: len(kernel.pointers)], (*sizes, *tiles.blocks)
            self._worker.call("launch", kernel, programs, *arguments, readable, writable)


def _largest_tiles(kernel: Kernel, extents: Integers) -> Tiles:
    if kernel.members:
        longest = max(rows * width for _, rows, width in kernel.members)
        extents = (longest,)
    blocked = [(axis, extent) for axis, extent in zip(kernel.axes, extents) if axis.block]
    if not blocked:
        return Tiles(())
    (outer, outer_extent), *others = blocked
    inner = [fitted_block(extent, axis.least, axis.most) for axis, extent in others]
    room = INTERPRETED_ELEMENTS // max(inner, default=1)
    return Tiles((fitted_block(outer_extent, outer.least, min(outer.most, room)), *inner))


class _Queue(Queue):
    """Everything is done by the time that it has been asked for."""

    def __init__(self, device: Interpreter) -> None:
        super().__init__(device)
        self._call = device.worker.call

    def upload(self, address: int, feed: Feed) -> None:
        assert not isinstance(feed, Borrowed)
        if feed.size:
            self._call("write", address, feed.tobytes())

    def download(self, tensors: Sequence[Placed]) -> list[Array]:
        arrays = [np.empty(shape, dtype.value) for _, dtype, shape in tensors]
        for tensor, array in zip(tensors, arrays):
            if array.size:
                data = self._call("read", tensor.address, array.nbytes)
                array[...] = np.frombuffer(data, array.dtype).reshape(array.shape)
        return arrays

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self.copy_rows(target, nbytes, source, nbytes, nbytes, 1)

    def zero(self, address: int, nbytes: int) -> None:
        self.upload(address, np.zeros(nbytes, "uint8"))

    def copy_rows(self, target: int, target_pitch: int, source: int, source_pitch: int, nbytes: int, rows: int) -> None:
        if nbytes:
            pairs = [(target + row * target_pitch, source + row * source_pitch) for row in range(rows)]
            self._call("copy", pairs, nbytes)

    def wait(self) -> None:
        pass

    def keep_until_done(self, memory: object) -> None:
        pass

    def record(self, work: Callable[[Sink], None]) -> Callable[[], None]:
        return functools.partial(work, self)

    def shared_with(self, torch: Any) -> AbstractContextManager[object]:
        return contextlib.nullcontext()

    def lend(self, torch: Any, address: int, nbytes: int) -> Any:
        return torch.from_numpy(*self.download([Placed(address, DType.u8, (nbytes,))]))

    def take_back(self, address: int, tensor: Any) -> None:
        self.upload(address, tensor.numpy())
