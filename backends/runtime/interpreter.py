"""Triton's interpreter as a device."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from ...ir.types import Array
from ..triton.schedule.tiles import interpreter_tiles
from .device import Launch, Span
from .kernel import Kernel
from .workers import Worker


class Interpreter:
    """With `gpu_tiles` it uses the block sizes that a GPU would, which is far slower and meant for tests."""

    description = "the CPU, in Triton's interpreter"

    def __init__(self, *, gpu_tiles: bool = False) -> None:
        self.worker = Worker(f"{__package__}.interpreter_service", interpret=True)
        self._gpu_tiles = gpu_tiles
        self._freed: list[int] = []

    def load(self, kernels: Sequence[Kernel]) -> None:
        """There is nothing to compile."""

    def allocate(self, nbytes: int) -> int:
        if self._freed:
            self.worker.call("free", [self._freed.pop() for _ in range(len(self._freed))])
        address: int = self.worker.call("allocate", nbytes)
        return address

    def free(self, address: int) -> None:
        self._freed.append(address)  # the garbage collector may call this in the middle of another exchange

    def upload(self, address: int, array: Array) -> None:
        self.worker.call("write", address, array.tobytes())

    def download(self, address: int, array: Array) -> None:
        array[...] = np.frombuffer(self.worker.call("read", address, array.nbytes), array.dtype).reshape(array.shape)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self.worker.call("copy", target, source, nbytes)

    def launch(self, launch: Launch) -> None:
        kernel = launch.kernel
        tiles = kernel.candidates[0] if self._gpu_tiles else interpreter_tiles(kernel, launch.extents)
        programs = kernel.programs(launch.extents, tiles)
        if kernel.accumulates:
            self.worker.call("write", launch.writes[0][0], bytes(launch.writes[0][1]))
        integers = (*launch.integers(tiles), *tiles.blocks)
        self.worker.call(
            "launch",
            kernel,
            programs,
            launch.pointers,
            integers,
            launch.reads + launch.scratch,
            launch.writes + launch.scratch,
        )

    @contextlib.contextmanager
    def lent_to(self, torch: Any, spans: Sequence[Span]) -> Iterator[list[Any]]:
        arrays = [np.empty(nbytes, "uint8") for _, nbytes in spans]
        for (address, _), array in zip(spans, arrays):
            self.download(address, array)
        yield list(map(torch.from_numpy, arrays))
        for (address, _), array in zip(spans, arrays):
            self.upload(address, array)

    def capture(self, launches: Sequence[Launch]) -> Callable[[], None]:
        def replay() -> None:
            for launch in launches:
                self.launch(launch)

        return replay
