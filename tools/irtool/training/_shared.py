"""Keeps a trainer's variables in step with the caller's own arrays and tensors."""

from collections.abc import Collection, Mapping

from ..backends.base import Store
from ..backends.ranks.layouts import Alone
from ..backends.runtime.memory import DeviceStore
from ..ir import TensorType
from ..ir.program import Weights


class SharedVariables:
    """`names` are all of them. Those in `on_gpu` are copied within the GPU, and the others through the host."""

    def __init__(self, weights: Weights, types: Mapping[str, TensorType], store: Store, layout: Alone) -> None:
        self._weights, self._types, self._store, self._layout = weights, types, store, layout
        self._device = store if isinstance(store, DeviceStore) and not layout.cuts_variables else None
        self.names = [name for name in weights.shared if name in types]
        self.on_gpu = {name for name in self.names if name in weights.on_gpu and self._device}

    def read(self, names: Collection[str]) -> None:
        for name in names:
            if name not in self.on_gpu:
                self._store[name] = self._layout.cut(name, self._weights.checked(name, self._types[name]))
        if self._device and self.on_gpu:
            tensors = self._weights.on_gpu
            self._device.copy_from(
                {name: (tensors[name](), self._types[name]) for name in names if name in self.on_gpu}
            )

    def write(self, changed: Collection[str]) -> None:
        """Every value is at hand before the first is written, so that a failure leaves the caller's as they were."""
        names = [name for name in self.names if name in changed]
        values = {name: self._layout.joined(name, self._store[name]) for name in names if name not in self.on_gpu}
        if self._device and self.on_gpu:
            staying = [name for name in names if name in self.on_gpu]
            values.update(zip(staying, self._device.copies(staying)))
        for name, value in values.items():
            self._weights.shared[name](value)
