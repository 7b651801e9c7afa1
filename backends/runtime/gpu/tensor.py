"""A result that stays on the GPU. This imports without cuda-bindings, since its name is public on every system."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np

from ....ir.types import Array, DType, format_shape
from .. import dlpack
from ..device import Placed
from ..dlpack import LEGACY_STREAM
from ..kernel import Integers

if TYPE_CHECKING:
    from .device import Gpu
    from .outputs import Block, Event

_NO_ORDERING = -1  # as a stream, for DLPack: the borrower sees to that itself


class DeviceTensor:
    """A result on the GPU. `torch.from_dlpack` and `cupy.from_dlpack` take it without a copy, in order on their stream.

    It has memory of its own, which no later call overwrites.
    """

    def __init__(self, gpu: Gpu, block: Block, dtype: DType, shape: Integers, ready: Event | None) -> None:
        self.shape, self.dtype = shape, np.dtype(dtype.value)
        self._gpu, self._block, self._ready = gpu, block, ready
        self._placed = Placed(block.memory.address, dtype, shape)
        if ready is not None:
            block.streams.add(ready.stream)
        weakref.finalize(self, gpu.outputs.dropped.append, block).atexit = False

    def __repr__(self) -> str:
        return f"<{self.dtype}{format_shape(self.shape)} on cuda:{self._gpu.ordinal}>"

    def numpy(self) -> Array:
        """A copy on the host."""
        queue = self._gpu.reading_queue
        with queue.turn():
            if self._ready is not None:
                self._ready.precede(queue.stream)
            return queue.download([self._placed])[0]

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self._gpu.ordinal

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if dl_device == (dlpack.CPU, 0) and copy is not False:
            return dlpack.lend_array(self.numpy(), max_version)
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("this tensor can be lent as it is, or copied to the CPU")
        stream = stream or LEGACY_STREAM
        if self._ready is not None and stream != _NO_ORDERING:
            with self._gpu.current():
                self._ready.precede(stream)
        self._block.streams.add(stream)
        return dlpack.lend(*self._placed, self._gpu.ordinal, owner=self)
