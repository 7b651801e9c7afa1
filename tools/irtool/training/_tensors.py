"""The caller's own arrays and tensors. torch is never imported: a tensor is known by what it can do."""

from typing import Any

import numpy as np

from ..backends.runtime.dlpack import on_host
from ..ir import DType, IrtoolError, TensorType
from ..ir.arrays import widened
from ..ir.types import FLOATS, Array


def is_eager(thing: Any) -> bool:
    return isinstance(thing, np.ndarray) or hasattr(thing, "requires_grad")


class Eager:
    def __init__(self, tensor: Any, name: str) -> None:
        if not is_eager(tensor):
            raise IrtoolError(
                f"the variable '{name}' needs a NumPy array or a torch tensor, not {type(tensor).__name__}"
            )
        self._tensor, self._is_torch = tensor, not isinstance(tensor, np.ndarray)
        try:
            self.type = TensorType(DType(str(tensor.dtype).removeprefix("torch.")), tuple(tensor.shape))
        except ValueError:
            raise IrtoolError(f"the variable '{name}' is {tensor.dtype}, which irtool does not support") from None
        self.placement = str(tensor.device)
        self.requires_grad = bool(tensor.requires_grad) if self._is_torch else self.type.dtype in FLOATS
        self.is_writable = self._is_torch or tensor.flags.writeable

    def read(self) -> Array:
        array: Array = on_host(self._tensor.detach().cpu()) if self._is_torch else self._tensor
        return array

    def write(self, array: Array) -> None:
        if self._is_torch:
            self._tensor.detach().copy_(self._tensor.new_tensor(widened(array)))
        else:
            self._tensor[...] = array
