"""DLPack, by which array libraries lend each other tensors without a copy."""

import ctypes
import math
import types
from typing import Any, TypeAlias

import attrs
import numpy as np

from ...ir.arrays import BFLOAT16, bfloat16_as_bits
from ...ir.errors import IrtoolError
from ...ir.types import Array, DType

CPU, CUDA, CUDA_PINNED, CUDA_MANAGED = 1, 2, 3, 13
LEGACY_STREAM = 1  # CUDA's default stream, which DLPack does not let one call 0
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_UINT, _BFLOAT, _BOOL = 1, 4, 6
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))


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


class _DLManagedTensorVersioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager_ctx", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("dl_tensor", _DLTensor),
    )


def _tensor_in(capsule: object) -> _DLTensor:
    """The description inside a capsule, and not a copy of it."""
    if _name_of(capsule) == b"dltensor_versioned":
        address = _pointer_in(capsule, b"dltensor_versioned")
        return _DLTensor.from_address(address + _DLManagedTensorVersioned.dl_tensor.offset)
    return _DLTensor.from_address(_pointer_in(capsule, b"dltensor"))


class _BitsLender:
    """Lends another library's tensor to NumPy, which takes no bfloat16: one of those goes as uint16."""

    def __init__(self, tensor: Any) -> None:
        self._tensor = tensor
        self.is_bfloat16 = False

    def __dlpack__(self, /, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        described = _tensor_in(capsule)
        self.is_bfloat16 = (described.code, described.bits) == (_BFLOAT, 16)
        if self.is_bfloat16:
            described.code = _UINT
        return capsule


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
            return _from_dlpack(given, device="cpu")
        if _needs_dlpack(given):
            return _from_dlpack(given)
        return np.asarray(given)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise IrtoolError(f"it cannot be read as an array on the CPU ({error})") from error


def _needs_dlpack(given: Any) -> bool:
    """torch's `__array__` refuses bfloat16."""
    if isinstance(given, np.ndarray) or not hasattr(given, "__dlpack__"):
        return False
    return not hasattr(given, "__array__") or str(getattr(given, "dtype", "")).endswith("bfloat16")


def _from_dlpack(given: Any, **options: Any) -> Array:
    lender = _BitsLender(given)
    array = np.from_dlpack(lender, **options)
    return array.view(BFLOAT16) if lender.is_bfloat16 else array


def borrow(given: Any, stream: int) -> Borrowed:
    """The owner sees to it that the tensor is ready for whatever is next put on `stream`."""
    try:
        capsule = given.__dlpack__(stream=stream)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise IrtoolError(f"its library will not lend it ({error})") from error
    # The capsule is left unclaimed, so its own destructor gives the tensor back.
    tensor = _tensor_in(capsule)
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
    tensor = _tensor_in(capsule)
    tensor.device_type, tensor.device_id = CUDA, ordinal
    if is_bfloat16:
        tensor.code = _BFLOAT
    return capsule


def lend_array(array: Array, max_version: tuple[int, int] | None) -> object:
    """A capsule for an array on the host."""
    capsule = bfloat16_as_bits(array).__dlpack__(max_version=max_version)
    if array.dtype == BFLOAT16:
        _tensor_in(capsule).code = _BFLOAT
    return capsule
