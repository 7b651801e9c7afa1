"""Reads .pdparams and .pdopt files. They are pickles, so only the few constructors of arrays may be called."""

import codecs
import collections
import io
import pickle
from pathlib import Path
from typing import Any

from ...ir.errors import IrtoolError
from ...ir.lazy import np
from ...ir.types import Array, DType
from .foreign import foreign_kind

SUFFIXES = (".pdparams", ".pdopt")
_NAMES, _PIECES = "StructuredToParameterName@@", "UnpackBigParamInfor@@"


class _Dtype:
    """NumPy's own classes are never built from the file: a crafted state can make them read any memory."""

    def __init__(self, code: str, *flags: bool) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1].replace("|", "") + self.code

    def view(self, data: bytes | str, shape: tuple[int, ...], order: Any) -> Array:
        dtype = np.dtype(self.code)
        if dtype.name not in (each.value for each in DType):
            raise IrtoolError(f"it holds an array of {dtype}, which irtool does not support")
        data = data.encode("latin1") if isinstance(data, str) else data
        return np.frombuffer(data, dtype).astype(dtype.name, copy=False).reshape(shape, order=order)


class _Array:
    def __init__(self, *placeholders: Any) -> None:
        self.array: Array | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        self.array = _Dtype.view(dtype, data, shape, "F" if is_fortran else "C")


_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): _Array,
    ("numpy", "dtype"): _Dtype,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): lambda dtype, data: _Dtype.view(dtype, data, (), "C"),
    ("numpy.core.numeric", "_frombuffer"): lambda data, dtype, shape, order: _Dtype.view(dtype, data, shape, order),
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("_codecs", "encode"): lambda text, encoding: codecs.encode(text, "latin1"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = module.replace("numpy._core", "numpy.core"), name
        if key not in _ALLOWED:
            raise IrtoolError(f"the pickle asks for {module}.{name}, and irtool reads only arrays from one")
        return _ALLOWED[key]


def read_pickle(path: Path) -> dict[str, Array]:
    """The arrays, by the names of their variables. Whatever else the file holds, such as a schedule, is left out."""
    data = path.read_bytes()
    try:
        _check_opcodes(data)
        content = _Unpickler(io.BytesIO(data), encoding="latin1").load()
        arrays = _arrays(content, set())
        for name, split in content.get(_PIECES, {}).items():
            whole = np.concatenate([arrays.pop(piece) for piece in split["slices"]])
            arrays[name] = whole.reshape(split["OriginShape"])
        names = content.get(_NAMES, {})
        return {str(names.get(key, key)): array for key, array in arrays.items()}
    except IrtoolError as error:
        raise error.at(path) from None
    except Exception as error:  # a damaged pickle can raise anything
        raise IrtoolError(f"this is not a readable pickle of Paddle's variables ({error!r})", path) from None


def _check_opcodes(data: bytes) -> None:
    """The unpickler would reserve memory for any length, and any place in its memo, that the file states."""
    import pickletools

    if not data.startswith(b"\x80") and (kind := foreign_kind(data)):
        raise IrtoolError(f"this is not a pickle of Paddle's variables but {kind}")
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name in ("PUT", "LONG_BINPUT", "FRAME") and argument is not None and argument > len(data):
            raise IrtoolError("the pickle is truncated or damaged")


def _arrays(content: dict[str, Any], seen: set[int]) -> dict[str, Array]:
    seen.add(id(content))
    arrays = {}
    for key, item in content.items():
        if isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str):
            key, item = item  # how a tensor inside a nested container is stored
        if isinstance(item, _Array):
            item = item.array
        if isinstance(item, np.ndarray):
            arrays[key] = item
        elif isinstance(item, dict) and id(item) not in seen:
            arrays |= _arrays(item, seen)
    return arrays
