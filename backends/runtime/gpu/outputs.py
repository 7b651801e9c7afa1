"""The memory of results that stay on the GPU, and the events that order its use."""

from __future__ import annotations

import collections
import threading
import weakref
from typing import TYPE_CHECKING

import attrs

from ..device import ALIGNMENT
from ..dlpack import LEGACY_STREAM
from ..kernel import next_power_of_two
from ..memory import Allocation
from .driver import call, cu

if TYPE_CHECKING:
    from .device import Gpu

_MOST_SPARE_BLOCKS, _MOST_SPARE_BYTES = 16, 1 << 30


class Event:
    """The point that a stream has been asked to reach."""

    def __init__(self, gpu: Gpu, stream: int) -> None:
        self.stream = stream
        self._handle = call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        weakref.finalize(self, gpu.release, cu.cuEventDestroy, self._handle).atexit = False
        call(cu.cuEventRecord, self._handle, stream)

    def precede(self, stream: int) -> None:
        """Make what is next put on `stream` wait for this. The host does not wait."""
        call(cu.cuStreamWaitEvent, stream, self._handle, 0)


@attrs.define
class Block:
    """`streams` may still have work that uses the memory."""

    memory: Allocation
    streams: set[int] = attrs.field(factory=set)


class Outputs:
    """Reuses the memory of results that have been dropped, since freeing it would stall the GPU.

    A borrower's stream may be gone by then, so nothing is asked of one: its blocks wait until the whole GPU is awaited.
    """

    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self.dropped: collections.deque[Block] = collections.deque()  # finalisers add to it, and may not lock
        self._spare: list[Block] = []
        self._lock = threading.Lock()

    def take(self, nbytes: int, stream: int) -> Block:
        """A block that work on `stream` may write to."""
        size = next_power_of_two(max(nbytes, ALIGNMENT))
        with self._lock:
            while self.dropped:
                self._spare.append(self.dropped.popleft())
            fitting = [block for block in self._spare if block.memory.nbytes == size]
            block = next((each for each in fitting if each.streams <= {stream, LEGACY_STREAM}), None)
            if block is None and len(fitting) >= _MOST_SPARE_BLOCKS:
                call(cu.cuCtxSynchronize)
                for each in self._spare:
                    each.streams.clear()
                block = fitting[0]
            self._spare = [each for each in self._spare if each is not block]
            if block is None and sum(each.memory.nbytes for each in self._spare) > _MOST_SPARE_BYTES:
                self._spare = []
        if block is None:
            return Block(Allocation(self._gpu, size))
        if block.streams - {stream}:
            Event(self._gpu, LEGACY_STREAM).precede(stream)
        return Block(block.memory)
