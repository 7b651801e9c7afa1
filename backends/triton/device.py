"""What the executor needs of the thing that runs kernels, and the memory that it holds there."""

import collections
import weakref
from collections.abc import Callable, Sequence
from typing import Protocol, TypeAlias

import attrs

from ...ir.types import Array
from .kernel import Kernel
from .tiles import next_power_of_two

ALIGNMENT = 256
POINTER_ALIGNMENT = 16  # what compiled kernels take for granted
Span: TypeAlias = tuple[int, int]  # an address and a number of bytes


@attrs.frozen
class Launch:
    """`writes` are the kernel's outputs and, if it has any, its fault flags."""

    kernel: Kernel
    reads: tuple[Span, ...]
    writes: tuple[Span, ...]
    sizes: tuple[int, ...]
    extents: tuple[int, ...]

    @property
    def pointers(self) -> list[int]:
        return [address for address, _ in (*self.reads, *self.writes)]


class Device(Protocol):
    """Does its work in the order in which it is asked. `download` waits for all of it."""

    description: str

    def load(self, kernels: Sequence[Kernel]) -> None: ...
    def allocate(self, nbytes: int) -> int: ...
    def free(self, address: int) -> None: ...
    def upload(self, address: int, array: Array) -> None: ...
    def download(self, address: int, array: Array) -> None: ...
    def copy(self, target: int, source: int, nbytes: int) -> None: ...
    def launch(self, launch: Launch) -> None: ...
    def capture(self, launches: Sequence[Launch]) -> Callable[[], None]: ...


class Allocation:
    """Device memory that is given back when the last reference to it goes."""

    def __init__(self, address: int, nbytes: int, release: Callable[[int], None]) -> None:
        self.address, self.nbytes = address, nbytes
        weakref.finalize(self, release, address).atexit = False

    @classmethod
    def on(cls, device: Device, nbytes: int) -> "Allocation":
        return cls(device.allocate(max(nbytes, 1)), nbytes, device.free)


class Pool:
    """Reuses the memory of values that the arena does not hold, since freeing it would stall a GPU."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._spare: dict[int, list[Allocation]] = collections.defaultdict(list)

    def take(self, nbytes: int) -> Allocation:
        spare = self._spare[size := max(next_power_of_two(nbytes), ALIGNMENT)]
        block = spare.pop() if spare else Allocation.on(self._device, size)
        return Allocation(block.address, nbytes, lambda address: spare.append(block))
