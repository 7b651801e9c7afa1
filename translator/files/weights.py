"""Finds a model's weight files and indexes their records. The data is mapped, and read only when it is used."""

import math
import mmap
import os
import struct
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs
from google.protobuf.message import DecodeError

from ...ir.errors import IrtoolError
from ...ir.lazy import np
from ...ir.limits import check_tensor
from ...ir.types import FLOATS, Array, DType, TensorType
from .desc import VarDesc, dtype_of
from .foreign import HEAD_BYTES, foreign_kind
from .pickles import SUFFIXES, read_pickle
from .schema import TensorDesc


@attrs.frozen
class Record:
    """One stored tensor."""

    path: Path
    type: TensorType
    load: Callable[[], Array]


def index_weights(model: Path, params: Path | None, variables: Sequence[VarDesc]) -> dict[str, Record]:
    """The record of each variable, or nothing if no weights lie beside the model and none were named."""
    if params is not None and not params.exists():
        raise IrtoolError("no such file or folder", params)
    source = params or next((path for path in usual_places(model) if path.is_file()), model.parent)
    if source.suffix in SUFFIXES:
        return _pickled(source, variables)
    if not source.is_dir():
        return _combined(source, sorted(variables, key=lambda variable: variable.name.encode()))
    entries = set(os.listdir(source))
    files = {v.name: _inside(source, v.name) if v.name.partition("/")[0] in entries else None for v in variables}
    missing = [name for name, file in files.items() if file is None]
    if len(missing) == len(files) and params is None:
        return {}
    if missing:
        raise IrtoolError(f"{len(missing)} of {len(files)} weight files are missing, such as '{missing[0]}'", source)
    return {v.name: _combined(source / v.name, [v], mapped=False)[v.name] for v in variables}


def usual_places(model: Path) -> list[Path]:
    names = [f"{model.stem}.pdiparams", "params", "__params__", f"{model.stem}.pdparams"]
    return [model.with_name(name) for name in names]


def _pickled(path: Path, variables: Sequence[VarDesc]) -> dict[str, Record]:
    """These files name their arrays, so they may hold only some. The optimiser's are in a file of their own."""
    records = {}
    for file in [each for each in dict.fromkeys([path.with_suffix(".pdopt"), path]) if each.is_file()]:
        arrays = read_pickle(file)
        for variable in (variable for variable in variables if variable.name in arrays):
            type = TensorType(DType((array := arrays[variable.name]).dtype.name), array.shape)
            _check_fit(variable, type.dtype, array.shape, file)
            records[variable.name] = Record(file, type, array.view)
    if variables and not records:
        raise IrtoolError(
            f"the weights do not fit the program: it has none of them, such as '{variables[0].name}'", path
        )
    return records


def _inside(folder: Path, name: str) -> Path | None:
    """A variable's file. Its name may hold a slash, but must not lead out of the folder."""
    if Path(name).anchor or ".." in Path(name).parts or "\0" in name:
        return None
    return folder / name if (folder / name).is_file() else None


def _combined(path: Path, variables: Sequence[VarDesc], mapped: bool = True) -> dict[str, Record]:
    """Each mapping keeps a descriptor open, so a model with a file for every variable has them read instead."""
    with path.open("rb") as file:
        can_map = mapped and path.stat().st_size
        buffer = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if can_map else file.read()
    records, offset = {}, 0
    try:
        if buffer[:4].strip(b"\0"):
            raise IrtoolError(
                f"this is not a file of Paddle weights but {foreign_kind(buffer[:HEAD_BYTES]) or 'something else'}"
            )
        for variable in variables:
            records[variable.name], offset = _record(path, buffer, offset, variable)
        if extra := len(buffer) - offset:
            raise IrtoolError(
                f"the weights do not fit the program: {extra} bytes remain after its {len(records)} tensors"
            )
    except IrtoolError as error:
        raise error.at(path) from None
    return records


def _record(path: Path, buffer: bytes | mmap.mmap, offset: int, variable: VarDesc) -> tuple[Record, int]:
    truncated = IrtoolError(f"the weights end before '{variable.name}' does: they are truncated or from another model")
    try:
        version, levels = struct.unpack_from("<IQ", buffer, offset)
        offset += 12
        for _ in range(levels):
            offset += 8 + struct.unpack_from("<Q", buffer, offset)[0]
        tensor_version, length = struct.unpack_from("<II", buffer, offset)
        offset += 8 + length
        if offset > len(buffer):
            raise truncated
        header = TensorDesc.FromString(buffer[offset - length : offset])
    except (struct.error, OverflowError):
        raise truncated from None
    except DecodeError:
        header = None
    if header is None or version or tensor_version or not length or min(header.dims, default=0) < 0:
        raise IrtoolError(f"the record of '{variable.name}' is damaged")
    dims, dtype = tuple(header.dims), dtype_of(header.data_type)
    _check_fit(variable, dtype, dims, path)
    check_tensor(f"the weight '{variable.name}'", dims, dtype.itemsize)
    end = offset + math.prod(dims) * dtype.itemsize
    if end > len(buffer):
        raise truncated

    def load() -> Array:
        array = np.frombuffer(buffer, dtype.value, math.prod(dims), offset)
        return np.require(array.reshape(dims), requirements="A")  # BLAS cannot use unaligned data

    return Record(path, TensorType(dtype, dims), load), end


def _check_fit(variable: VarDesc, dtype: DType, dims: tuple[int, ...], path: Path) -> None:
    declared = TensorType(dtype_of(variable.data_type), variable.dims)
    is_quantized = dtype is DType.i8 and declared.dtype in FLOATS  # Paddle's quantisers leave the declaration as it was
    if not (dtype is declared.dtype or is_quantized) or not _fits(dims, variable.dims):
        stored = TensorType(dtype, dims)
        raise IrtoolError(
            f"the weights do not fit the program: '{variable.name}' is {declared}, but the file has {stored}", path
        )


def _fits(stored: tuple[int, ...], declared: tuple[int, ...]) -> bool:
    if len(stored) != len(declared):  # Paddle 2.5 changed [1] into [], and its quantiser stores scales as [1, n]
        return [size for size in stored if size != 1] == [size for size in declared if size != 1]
    return all(b < 0 or a == b for a, b in zip(stored, declared))
