"""DLPack, by which array libraries lend each other tensors without a copy."""

import ctypes
import math
import types
from typing import Any, TypeAlias

import attrs
import numpy as np

from ...ir.arrays import BFLOAT16
from ...ir.errors import IrtoolError
from ...ir.types import Array, DType

CPU, CUDA, CUDA_PINNED, CUDA_MANAGED = 1, 2, 3, 13
LEGACY_STREAM = 1  # CUDA's default stream, which DLPack does not let one call 0
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_BFLOAT, _BOOL = 4, 6
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_uint64),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


@attrs.frozen
class Borrowed:
    """Another library's tensor on a GPU. `strides` count elements, and `capsule` keeps the memory alive."""

    address: int
    dtype: str
    itemsize: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    capsule: object

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.itemsize

    @property
    def is_dense(self) -> bool:
        return all(size == 1 or a == b for size, a, b in zip(self.shape, self.strides, _dense_strides(self.shape)))


Feed: TypeAlias = "Array | Borrowed"


def _dense_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def device_of(given: Any) -> tuple[int, int]:
    """The kind of device that holds an input, and its number."""
    if not hasattr(given, "__dlpack_device__"):
        return CPU, 0
    kind, number = given.__dlpack_device__()
    return int(kind), int(number or 0)


def on_host(given: Any) -> Array:
    """The owner of a tensor that is on a device is asked for a copy."""
    try:
        if device_of(given)[0] not in (CPU, CUDA_PINNED):
            return np.from_dlpack(given, device="cpu")
        if hasattr(given, "__dlpack__") and not hasattr(given, "__array__"):
            return np.from_dlpack(given)
        return np.asarray(given)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise IrtoolError(f"it cannot be read as an array on the CPU ({error})") from error


def borrow(given: Any, stream: int) -> Borrowed:
    """The owner sees to it that the tensor is ready for whatever is next put on `stream`."""
    try:
        capsule = given.__dlpack__(stream=stream)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise IrtoolError(f"its library will not lend it ({error})") from error
    # The capsule is left unclaimed, so its own destructor gives the tensor back.
    tensor = _DLTensor.from_address(_pointer_in(capsule, b"dltensor"))
    dtype = "bool" if tensor.code == _BOOL else f"{_KINDS.get(tensor.code, 'unknown')}{tensor.bits}"
    dtype += f"x{tensor.lanes}" if tensor.lanes != 1 else ""
    shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
    strides = tuple(tensor.strides[axis] for axis in range(tensor.ndim)) if tensor.strides else _dense_strides(shape)
    return Borrowed(tensor.data + tensor.byte_offset, dtype, tensor.bits // 8, shape, strides, capsule)


def lend(address: int, dtype: DType, shape: tuple[int, ...], ordinal: int, owner: object) -> object:
    """A capsule for a dense tensor on a GPU, which keeps `owner` alive.

    NumPy makes it, of an array that is never read. Its deleter, unlike one in Python, is safe during an exception and
    at exit.
    """
    is_bfloat16 = dtype.value == BFLOAT16  # NumPy lends no such array, so it is given the bits
    typestr = np.dtype("uint16" if is_bfloat16 else dtype.value).str
    interface = {"version": 3, "data": (address, False), "shape": shape, "typestr": typestr}
    capsule = np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=owner)).__dlpack__()
    tensor = _DLTensor.from_address(_pointer_in(capsule, b"dltensor"))
    tensor.device_type, tensor.device_id = CUDA, ordinal
    if is_bfloat16:
        tensor.code = _BFLOAT
    return capsule
