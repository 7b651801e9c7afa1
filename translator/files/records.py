"""The tensors in a .pdiparams file: nameless records, back to back. The data is read only when it is used."""

import math
import struct
import typing
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs
from google.protobuf.message import DecodeError

from ...ir.errors import IrtoolError
from ...ir.lazy import np
from ...ir.limits import check_tensor
from ...ir.types import FLOATS, Array, DType, TensorType
from .desc import VarDesc, dtype_of
from .disk import OpenFile, explaining_os_errors
from .foreign import HEAD_BYTES, foreign_kind
from .schema import TensorDesc

Buffer = bytes | OpenFile


@attrs.frozen
class Record:
    """One stored tensor."""

    path: Path
    type: TensorType
    load: Callable[[], Array]


def records_of(path: Path, buffer: Buffer, variables: Sequence[VarDesc]) -> dict[str, Record]:
    records, offset = {}, 0
    try:
        if buffer[:4].strip(b"\0"):
            raise IrtoolError(
                f"this is not a file of Paddle weights but {foreign_kind(buffer[:HEAD_BYTES]) or 'something else'}"
            )
        for variable in variables:
            type, start = _header(buffer, offset, variable.name)
            check_fit(variable, type, path)
            records[variable.name], offset = _record(path, buffer, start, type, variable.name)
        if extra := len(buffer) - offset:
            raise IrtoolError(
                f"the weights do not fit the program: {extra} bytes remain after its {len(records)} tensors"
            )
    except IrtoolError as error:
        raise error.at(path) from None
    return records


def every_record(path: Path, buffer: Buffer) -> list[Record]:
    records, offset = [], 0
    while offset < len(buffer):
        type, start = _header(buffer, offset, "?")
        record, offset = _record(path, buffer, start, type, "?")
        records.append(record)
    return records


def _truncated(name: str) -> IrtoolError:
    return IrtoolError(f"the weights end before '{name}' does: they are truncated or from another model")


def _header(buffer: Buffer, offset: int, name: str) -> tuple[TensorType, int]:
    """The type of the tensor whose record starts here, and where its elements start."""
    try:
        version, levels = struct.unpack("<IQ", buffer[offset : offset + 12])
        offset += 12
        for _ in range(levels):
            offset += 8 + struct.unpack("<Q", buffer[offset : offset + 8])[0]
        tensor_version, length = struct.unpack("<II", buffer[offset : offset + 8])
        offset += 8 + length
        if offset > len(buffer):
            raise _truncated(name)
        header = TensorDesc.FromString(buffer[offset - length : offset])
    except (struct.error, OverflowError):
        raise _truncated(name) from None
    except DecodeError:
        header = None
    if header is None or version or tensor_version or not length or min(header.dims, default=0) < 0:
        raise IrtoolError(f"the record of '{name}' is damaged")
    return TensorType(dtype_of(header.data_type), tuple(header.dims)), offset


def _record(path: Path, buffer: Buffer, start: int, type: TensorType, name: str) -> tuple[Record, int]:
    dims = _dims(type)
    check_tensor(f"the weight '{name}'", dims, type.dtype.itemsize)
    end = start + math.prod(dims) * type.dtype.itemsize
    if end > len(buffer):
        raise _truncated(name)

    def load() -> Array:
        with explaining_os_errors():
            return np.frombuffer(buffer[start:end], type.dtype.value).reshape(dims)

    return Record(path, type, load), end


def _dims(type: TensorType) -> tuple[int, ...]:
    """A stored tensor's sizes are all known."""
    return typing.cast(tuple[int, ...], type.shape)


def check_fit(variable: VarDesc, stored: TensorType, path: Path) -> None:
    if not fits(variable, stored):
        declared = TensorType(dtype_of(variable.data_type), variable.dims)
        raise IrtoolError(
            f"the weights do not fit the program: '{variable.name}' is {declared}, but the file has {stored}", path
        )


def fits(variable: VarDesc, stored: TensorType) -> bool:
    dtype = dtype_of(variable.data_type)
    if dtype is DType.bool and not variable.dims:  # the inference optimiser gives some of its new weights no type
        return True
    is_quantized = stored.dtype is DType.i8 and dtype in FLOATS  # Paddle's quantisers leave the declaration as it was
    if stored.dtype is not dtype and not is_quantized:
        return False
    # Paddle 2.5 changed [1] into [], and its quantiser stores scales as [1, n].
    if len(stored.shape) != len(variable.dims):
        return [size for size in stored.shape if size != 1] == [size for size in variable.dims if size != 1]
    return all(declared < 0 or size == declared for size, declared in zip(stored.shape, variable.dims))
