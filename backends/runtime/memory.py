"""Memory on a device: allocations, tensors in them, and the variables that stay there between runs."""

import collections
import math
import weakref
from collections.abc import Callable

import attrs
import numpy as np

from ...ir.types import Array, DType
from ..triton.schedule.tiles import next_power_of_two
from .device import ALIGNMENT, Device, Span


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

    @classmethod
    def holding(cls, array: Array, device: Device, pool: Pool | None = None) -> "Buffer":
        memory = pool.take(array.nbytes) if pool else Allocation.on(device, array.nbytes)
        (buffer := cls(memory, memory.address, array.shape, DType(array.dtype.name))).upload(device, array)
        return buffer

    def upload(self, device: Device, array: Array) -> None:
        if array.size:
            device.upload(self.address, array)

    def download(self, device: Device) -> Array:
        array = np.empty(self.shape, self.dtype.value)
        if array.size:
            device.download(self.address, array)
        return array


class DeviceStore:
    """A variable that changes has two buffers. A run writes the spare one, so a run that fails changes nothing."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self.current: dict[str, Buffer] = {}
        self._spare: dict[str, Buffer] = {}

    def __contains__(self, name: object) -> bool:
        return name in self.current

    def __getitem__(self, name: str) -> Array:
        return self.current[name].download(self._device)

    def __setitem__(self, name: str, array: Array) -> None:
        if name in self.current:
            self.current[name].upload(self._device, array)
        else:
            self.current[name] = Buffer.holding(array, self._device)

    def spare(self, name: str, shape: tuple[int, ...], dtype: DType) -> Buffer:
        if name not in self._spare:
            memory = Allocation.on(self._device, math.prod(shape) * dtype.itemsize)
            self._spare[name] = Buffer(memory, memory.address, shape, dtype)
        return attrs.evolve(self._spare[name], shape=shape)

    def commit(self, updates: dict[str, Buffer]) -> None:
        new = {name: self.spare(name, buffer.shape, buffer.dtype) for name, buffer in updates.items()}
        for name, buffer in updates.items():
            if buffer.address != new[name].address and 0 not in buffer.shape:
                self._device.copy(new[name].address, *buffer.span)
        for name, buffer in new.items():
            del self._spare[name]
            if name in self.current:
                self._spare[name] = self.current[name]
            self.current[name] = buffer
