"""One model's work on a GPU: its stream, its graphs, and the pinned memory that its copies go through."""

from __future__ import annotations

import contextlib
import ctypes
import math
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ....ir.errors import IrtoolError
from ....ir.types import Array
from .. import dlpack
from ..device import ALIGNMENT, Placed, Queue, Sink
from ..dlpack import LEGACY_STREAM, Borrowed, Feed
from ..kernel import cdiv
from .driver import call, cu, failure
from .launching import GraphBuilder, copy_of_rows
from .outputs import Event
from .strided import Gatherer
from .tensor import DeviceTensor

if TYPE_CHECKING:
    from .device import Gpu


class GpuQueue(Queue):
    """`stream` is the one in use: the queue's own, or for one turn the caller's."""

    def __init__(self, gpu: Gpu) -> None:
        super().__init__(gpu)
        self._gpu = gpu
        with gpu.current():
            self._own_stream = self._stream = call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        weakref.finalize(self, gpu.release, cu.cuStreamDestroy, self._own_stream).atexit = False
        self._pinned: Array = np.empty(0, "uint8")
        self._pinned_address = self._pinned_used = 0
        self._kept: list[object] = []
        self._is_busy = False
        self._left_running: Event | None = None
        self._gatherer = Gatherer(gpu)

    @property
    def stream(self) -> int:
        return int(self._stream)

    @contextlib.contextmanager
    def turn(self, stream: int | None = None) -> Iterator[None]:
        with super().turn(), self._gpu.current():
            self._stream = self._own_stream if stream is None else cu.CUstream(stream or LEGACY_STREAM)
            if self._left_running is not None:
                self._left_running.precede(self.stream)
                self._is_busy = True
            try:
                yield
            except BaseException:
                with contextlib.suppress(IrtoolError):  # the first error names the cause
                    self.wait()
                raise
            if stream is None or self._pinned_used or self._kept:
                self.wait()
            elif self._is_busy:
                self._gpu.has_outside_work = True
                self._left_running = Event(self._gpu, self.stream)

    def wait(self) -> None:
        if self._is_busy:
            call(cu.cuStreamSynchronize, self._stream)
        self._is_busy, self._left_running, self._pinned_used, self._kept = False, None, 0, []

    def keep_until_done(self, memory: object) -> None:
        self._kept.append(memory)

    def _submit(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._is_busy = True
        call(function, *arguments, self._stream)

    def _stage(self, shape: tuple[int, ...], dtype: Any) -> tuple[Array, int]:
        """An array in pinned memory, and its address. It is this copy's until the next wait."""
        nbytes = math.prod(shape) * np.dtype(dtype).itemsize
        start = self._pinned_used
        end = start + cdiv(nbytes, ALIGNMENT) * ALIGNMENT
        if end > len(self._pinned):
            self.keep_until_done(self._pinned)
            self._pinned, self._pinned_address = _pinned_bytes(self._gpu, max(end, 2 * len(self._pinned)))
        self._pinned_used = end
        return np.ndarray(shape, dtype, self._pinned, start), self._pinned_address + start

    def adopt(self, given: Any) -> Feed:
        kind, ordinal = dlpack.device_of(given)
        if kind not in (dlpack.CUDA, dlpack.CUDA_MANAGED):
            return dlpack.on_host(given)
        if kind == dlpack.CUDA and ordinal != self._gpu.ordinal:
            raise IrtoolError(f"it is on cuda:{ordinal}, but the model is on cuda:{self._gpu.ordinal}")
        return dlpack.borrow(given, self.stream)

    def upload(self, address: int, feed: Feed) -> None:
        if not feed.nbytes:
            return
        if not isinstance(feed, Borrowed):
            staged, source = self._stage(feed.shape, feed.dtype)
            staged[...] = feed
            self._submit(cu.cuMemcpyHtoDAsync, address, source, feed.nbytes)
        elif feed.is_dense:
            self.copy(address, feed.address, feed.nbytes)
        else:
            self._gatherer.gather(self, address, feed)

    def download(self, tensors: Sequence[Placed]) -> list[Array]:
        staged = [self._stage(shape, dtype.value) for _, dtype, shape in tensors]
        for tensor, (array, target) in zip(tensors, staged):
            if array.size:
                self._submit(cu.cuMemcpyDtoHAsync, target, tensor.address, array.nbytes)
        if any(array.size for array, _ in staged):
            self.wait()
        return [array.copy() for array, _ in staged]

    def hand_over(self, tensors: Sequence[Placed]) -> list[DeviceTensor]:
        self._gpu.has_outside_work = True
        blocks = []
        for address, dtype, shape in tensors:
            nbytes = math.prod(shape) * dtype.itemsize
            blocks.append(self._gpu.outputs.take(nbytes, self.stream))
            self.copy(blocks[-1].memory.address, address, nbytes)
        # A turn on the queue's own stream ends in a wait, after which the tensors are ready for anyone.
        ready = None if self._stream is self._own_stream else Event(self._gpu, self.stream)
        return [
            DeviceTensor(self._gpu, block, dtype, shape, ready) for block, (_, dtype, shape) in zip(blocks, tensors)
        ]

    def kernel(self, handle: Any, programs: int, threads: int, shared_bytes: int, arguments: int) -> None:
        self._is_busy = True
        (status,) = cu.cuLaunchKernel(handle, programs, 1, 1, threads, 1, 1, shared_bytes, self._stream, arguments, 0)
        if status:
            raise failure(cu.cuLaunchKernel, status)

    def overlapping_kernel(self, handle: Any, programs: int, config: Any, arguments: int) -> None:
        self._is_busy = True
        config.gridDimX, config.hStream = programs, self._stream
        (status,) = cu.cuLaunchKernelEx(config, handle, arguments, 0)
        if status:
            raise failure(cu.cuLaunchKernelEx, status)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        if nbytes:
            self._submit(cu.cuMemcpyDtoDAsync, target, source, nbytes)

    def zero(self, address: int, nbytes: int) -> None:
        if nbytes:
            self._submit(cu.cuMemsetD8Async, address, 0, nbytes)

    def copy_rows(self, target: int, target_pitch: int, source: int, source_pitch: int, nbytes: int, rows: int) -> None:
        if target_pitch == source_pitch == nbytes:
            self.copy(target, source, rows * nbytes)
        else:
            self._submit(cu.cuMemcpy3DAsync, copy_of_rows(target, target_pitch, source, source_pitch, nbytes, rows))

    def record(self, work: Callable[[Sink], None]) -> Callable[[], None]:
        graph = call(cu.cuGraphCreate, 0)
        try:
            work(GraphBuilder(graph, self._gpu.context, self._gpu.cuda))
            executable = call(cu.cuGraphInstantiate, graph, 0)
        finally:
            cu.cuGraphDestroy(graph)

        def replay() -> None:
            self._submit(cu.cuGraphLaunch, executable)

        weakref.finalize(replay, self._gpu.release, cu.cuGraphExecDestroy, executable).atexit = False
        return replay

    @contextlib.contextmanager
    def shared_with(self, torch: Any) -> Iterator[None]:
        if not torch.cuda.is_available():
            raise IrtoolError("collectives on a GPU need a build of torch with CUDA")
        self._is_busy = True
        with torch.cuda.device(self._gpu.ordinal), torch.cuda.stream(torch.cuda.ExternalStream(self.stream)):
            yield

    def lend(self, torch: Any, address: int, nbytes: int) -> Any:
        interface = {"shape": (nbytes,), "typestr": "|u1", "data": (address, False), "version": 2}
        return torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=interface))

    def take_back(self, address: int, tensor: Any) -> None:
        """The tensor is the memory itself."""


def _pinned_bytes(gpu: Gpu, nbytes: int) -> tuple[Array, int]:
    """An array and its address. The memory lasts as long as any view of it."""
    address = int(call(cu.cuMemHostAlloc, nbytes, 0))
    memory = (ctypes.c_uint8 * nbytes).from_address(address)
    weakref.finalize(memory, gpu.release, cu.cuMemFreeHost, address).atexit = False
    return np.ctypeslib.as_array(memory), address
