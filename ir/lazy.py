"""NumPy, imported when it is first used: importing it would double the time that translating a model takes."""

import importlib
from typing import TYPE_CHECKING, Any


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        setattr(self, attribute, value := getattr(importlib.import_module(self._name), attribute))
        return value


if TYPE_CHECKING:
    import numpy as np
else:
    np = _LazyModule("numpy")

__all__ = ["np"]
