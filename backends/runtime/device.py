"""What a plan needs of the thing that runs its kernels."""

import abc
import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from ...ir.errors import IrtoolError
from ...ir.types import Array, DType
from .dlpack import Feed, on_host
from .kernel import Integers

ALIGNMENT = 256


class Placed(NamedTuple):
    """A dense tensor in a device's memory."""

    address: int
    dtype: DType
    shape: Integers


class Sink(Protocol):
    """Where work goes: to a queue, which does it, or into a graph. Work on no bytes is dropped."""

    def copy(self, target: int, source: int, nbytes: int) -> None: ...
    def zero(self, address: int, nbytes: int) -> None: ...


class Function(Protocol):
    """A kernel made ready for one executable. `lengths` are the bytes that each pointer may reach."""

    def launch(self, sink: Any, pointers: Integers, lengths: Integers, sizes: Integers, extents: Integers) -> None: ...


class Device(abc.ABC):
    description: str
    transport: str  # torch.distributed's backend for its memory

    def __init__(self) -> None:
        self._process = os.getpid()

    @property
    def is_inherited(self) -> bool:
        """Whether this process is a fork of the one that opened the device."""
        return os.getpid() != self._process

    @abc.abstractmethod
    def check_process(self) -> None:
        """Refuse if the device is inherited."""

    @abc.abstractmethod
    def allocate(self, nbytes: int) -> int: ...

    @abc.abstractmethod
    def free(self, address: int) -> None:
        """The garbage collector may call this from any thread, in the middle of any other call."""

    @abc.abstractmethod
    def queue(self) -> "Queue": ...


class Queue(abc.ABC):
    """Does the work of one model, in the order in which it is asked. All of it is asked for inside a `turn`."""

    def __init__(self, device: Device) -> None:
        self.device = device
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def turn(self, stream: int | None = None) -> Iterator[None]:
        """Have the queue to oneself. With a `stream`, work goes there, and may still be running after the turn."""
        self.device.check_process()  # before the lock, which a thread that a fork left behind may hold
        with self._lock:
            yield

    def adopt(self, given: Any) -> Feed:
        """An input as an array, or as a tensor that is on this device already."""
        return on_host(given)

    @abc.abstractmethod
    def upload(self, address: int, feed: Feed) -> None:
        """An array may be changed as soon as this returns."""

    @abc.abstractmethod
    def download(self, tensors: Sequence[Placed]) -> list[Array]:
        """Waits once for all the work so far, unless there are no bytes to read."""

    def hand_over(self, tensors: Sequence[Placed]) -> list[Any]:
        """Copies that stay on the device, for the caller to keep. For the CPU these are arrays."""
        return list(self.download(tensors))

    @abc.abstractmethod
    def copy(self, target: int, source: int, nbytes: int) -> None: ...

    @abc.abstractmethod
    def zero(self, address: int, nbytes: int) -> None: ...

    @abc.abstractmethod
    def copy_rows(self, target: int, target_pitch: int, source: int, source_pitch: int, nbytes: int, rows: int) -> None:
        """A pitch is the distance from one row of `nbytes` to the next."""

    @abc.abstractmethod
    def wait(self) -> None: ...

    @abc.abstractmethod
    def keep_until_done(self, memory: object) -> None:
        """Hold a reference while the work so far may be running."""

    @abc.abstractmethod
    def record(self, work: Callable[[Sink], None]) -> Callable[[], None]:
        """A function that does again what `work` asks of its sink. Nothing is done yet."""

    @abc.abstractmethod
    def shared_with(self, torch: Any) -> AbstractContextManager[object]:
        """A context in which what torch does comes in order with the rest of the work."""

    @abc.abstractmethod
    def lend(self, torch: Any, address: int, nbytes: int) -> Any:
        """Memory as a torch tensor of bytes."""

    @abc.abstractmethod
    def take_back(self, address: int, tensor: Any) -> None:
        """Once torch has written to a tensor that was lent to it."""


class NoGpu(IrtoolError):
    """The driver finds no GPU."""


class NoDriver(NoGpu):
    """The machine has no NVIDIA driver."""


class UnusableGpu(IrtoolError):
    """There is a GPU, but it or its driver cannot run the kernels."""
