"""Watches the variables in a store while they train, without copying them from their device."""

from collections.abc import Callable, Collection, Mapping

from ..ir import Program, TensorType, Value, parameter, pd
from ..ir.types import FLOATS
from .base import Backend, Store
from .build import build_model
from .runtime.memory import DeviceStore


def undoer(store: Store, updated: Collection[str], assigned: Collection[str]) -> Callable[[], None]:
    """What takes back the coming step, until the one after it starts. The caller itself sets the `assigned` ones."""
    if not isinstance(store, DeviceStore):  # an update there replaces the array, and leaves the old one as it was
        return _restorer(store, {*updated, *assigned})
    restore_assigned = _restorer(store, assigned)
    addresses = {name: store.address(name) for name in updated if name in store}

    def undo() -> None:
        # The old value of an updated variable is now its spare buffer.
        store.commit([name for name, address in addresses.items() if store.address(name) != address])
        restore_assigned()

    return undo


def _restorer(store: Store, names: Collection[str]) -> Callable[[], None]:
    arrays = {name: store[name] for name in names if name in store}

    def restore() -> None:
        for name, array in arrays.items():
            store[name] = array

    return restore


class NanWatch:
    """Finds the variables that have come to hold a NaN or an infinity. One that starts so, as a mask may, is let be."""

    def __init__(self, backend: Backend, types: Mapping[str, TensorType]) -> None:
        self._names = [name for name, type in types.items() if type.dtype in FLOATS and type.numel != 0]

        def body() -> dict[str, Value]:
            return {"finite": pd.stack([pd.all(pd.isfinite(parameter(name, types[name]))) for name in self._names])}

        self._model = build_model(Program.build({}, body), backend) if self._names else None
        self._excused = set(self._not_finite())

    def spoiled(self) -> list[str]:
        return [name for name in self._not_finite() if name not in self._excused]

    def _not_finite(self) -> list[str]:
        flags = self._model({})["finite"].ravel() if self._model else ()
        return [name for name, is_finite in zip(self._names, flags) if not is_finite]
