"""Memory on a device: allocations, and the variables that stay there between calls."""

import math
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from ...ir.errors import IrtoolError
from ...ir.types import Array, DType, TensorType, format_shape
from .device import ALIGNMENT, Device, Placed
from .kernel import Integers


class Allocation:
    """Device memory that is given back when the last reference to it goes."""

    def __init__(self, device: Device, nbytes: int) -> None:
        self.nbytes = max(nbytes, ALIGNMENT)
        self.address = device.allocate(self.nbytes)
        weakref.finalize(self, device.free, self.address).atexit = False


class _Variable:
    def __init__(self, device: Device, dtype: DType, shape: Integers) -> None:
        self.memory = Allocation(device, math.prod(shape) * dtype.itemsize)
        self.placed = Placed(self.memory.address, dtype, shape)


class DeviceStore:
    """A variable that changes has two buffers. A call writes the spare one, so a call that fails changes nothing."""

    def __init__(self, device: Device) -> None:
        self._queue = device.queue()
        self._current: dict[str, _Variable] = {}
        self._spare: dict[str, _Variable] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._current

    def __getitem__(self, name: str) -> Array:
        with self._queue.turn():
            return self._queue.download([self._current[name].placed])[0]

    def __setitem__(self, name: str, array: Array) -> None:
        with self._queue.turn():
            variable = self._current.get(name) or _Variable(self._queue.device, DType(array.dtype.name), array.shape)
            self._queue.upload(variable.placed.address, array)
        self._current[name] = variable

    def copy_from(self, tensors: Mapping[str, tuple[Any, TensorType]]) -> None:
        """Give variables the values of another library's tensors. One that is on this device stays on it."""
        with self._queue.turn():
            for name, (tensor, type) in tensors.items():
                feed = self._queue.adopt(tensor)
                if feed.dtype != type.dtype.value or feed.shape != type.shape:
                    given = f"{feed.dtype}{format_shape(feed.shape)}"
                    raise IrtoolError(f"the variable '{name}' must be {type}, but its tensor is {given}")
                if name not in self._current:
                    self._current[name] = _Variable(self._queue.device, type.dtype, feed.shape)
                self._queue.upload(self.address(name), feed)
                self._queue.keep_until_done(feed)

    def copies(self, names: Sequence[str]) -> list[Any]:
        """The values of variables, still on the device, for the caller to keep."""
        with self._queue.turn():
            return self._queue.hand_over([self._current[name].placed for name in names])

    def address(self, name: str) -> int:
        return self._current[name].placed.address

    def spare_address(self, name: str, dtype: DType, shape: Integers) -> int:
        if name not in self._spare:
            self._spare[name] = _Variable(self._queue.device, dtype, shape)
        return self._spare[name].placed.address

    def commit(self, names: Iterable[str]) -> None:
        """Make the spare buffers of these variables their values, in one step that Ctrl-C cannot split."""
        new = {name: self._spare[name] for name in names}
        old = {name: self._current[name] for name in new if name in self._current}
        others = {name: variable for name, variable in self._spare.items() if name not in new}
        self._current, self._spare = self._current | new, others | old
