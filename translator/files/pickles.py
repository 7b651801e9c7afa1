"""Reads and writes .pdparams and .pdopt files. They are pickles, so a reader calls only stand-ins of its own."""

from __future__ import annotations

import codecs
import collections
import contextlib
import io
import pickle
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

from ...ir.errors import IrtoolError
from ...ir.lazy import np
from ...ir.types import Array
from .disk import read_head
from .foreign import foreign_kind
from .outputs import Content
from .suffixes import PICKLES, suffix_of

_NAMES, _PIECES = "StructuredToParameterName@@", "UnpackBigParamInfor@@"


class _Dtype:
    """NumPy's own classes are never built from the file: a crafted state can make them read any memory."""

    def __init__(self, code: str, *flags: bool) -> None:
        self.code = code

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.code = state[1].replace("|", "") + self.code

    def view(self, data: bytes | str, shape: tuple[int, ...], order: Any) -> Array | None:
        """`None` for text, which a checkpoint may hold beside its variables. Paddle's uint16 is bfloat16."""
        from ...ir.arrays import bits_as_bfloat16  # it imports NumPy

        dtype = np.dtype(self.code)
        if dtype.kind in "SU":
            return None
        if dtype.kind not in "biufc":
            raise IrtoolError(f"it holds an array of {dtype}, which irtool does not support")
        data = data.encode("latin1") if isinstance(data, str) else data
        elements = np.frombuffer(data, dtype).astype(dtype.name, copy=False)
        return bits_as_bfloat16(elements).reshape(shape, order=order)


class _Array:
    def __init__(self, *placeholders: Any) -> None:
        self.array: Array | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        shape, dtype, is_fortran, data = state[-4:]
        self.array = _Dtype.view(dtype, data, shape, "F" if is_fortran else "C")


class _StaticTensor(NamedTuple):
    content: Any


def _static_tensor(expression: str, variables: dict[str, Any]) -> _StaticTensor:
    """Stands in for `eval`. Paddle pickles a tensor of a static program as `eval("data", {"data": array})`."""
    if expression != "data":
        raise IrtoolError("the pickle asks for eval to run code, and irtool reads only arrays from one")
    return _StaticTensor(variables["data"])


_ALLOWED: dict[tuple[str, str], Any] = {
    ("numpy", "ndarray"): _Array,
    ("numpy", "dtype"): _Dtype,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.multiarray", "scalar"): lambda dtype, data: _Dtype.view(dtype, data, (), "C"),
    ("numpy.core.numeric", "_frombuffer"): lambda data, dtype, shape, order: _Dtype.view(dtype, data, shape, order),
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("_codecs", "encode"): lambda text, encoding: codecs.encode(text, "latin1"),
    ("builtins", "tuple"): tuple,
    ("builtins", "set"): tuple,
    ("builtins", "frozenset"): tuple,
    ("builtins", "bytes"): lambda: b"",
    ("builtins", "eval"): _static_tensor,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = module.replace("numpy._core", "numpy.core").replace("__builtin__", "builtins"), name
        if key not in _ALLOWED:
            raise IrtoolError(f"the pickle asks for {module}.{name}, and irtool reads only arrays from one")
        return _ALLOWED[key]


def is_pickle(path: Path) -> bool:
    """Its first bytes outrank its name. `paddle.save` takes any name, and irtool 0.1 gave any to an .npz file."""
    head = read_head(path) if path.is_file() else b""
    if head.startswith((b"\x80", b"PK")):
        return head.startswith(b"\x80")
    return suffix_of(path) in PICKLES


def pickle_content(arrays: Iterable[tuple[str, Array]]) -> Content:
    """A dict by variable name, as `paddle.static.save` writes one."""
    from ...ir.arrays import bfloat16_as_bits  # it imports NumPy

    def write(file: IO[bytes]) -> None:
        pickle.dump({name: bfloat16_as_bits(np.asarray(array)) for name, array in arrays}, file, protocol=4)

    return write


def read_pickle(path: Path) -> dict[str, Array]:
    """The arrays, by the names of their variables. Whatever else the file holds, such as a schedule, is left out."""
    content = read_plain_pickle(path)
    with _explaining(path):
        return _by_name(_entries(content, "", "", set()))


def read_plain_pickle(path: Path) -> Any:
    """For a pickle of numbers, texts, lists and dicts."""
    data = path.read_bytes()
    with _explaining(path):
        _check_opcodes(data)
        return _Unpickler(io.BytesIO(data), encoding="latin1").load()


@contextlib.contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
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


class _Entry(NamedTuple):
    """`place` has the keys that lead to it. A tensor is one of Paddle's, and not an array that the user added."""

    name: str
    array: Array
    place: str
    is_tensor: bool


def _entries(item: Any, name: str, place: str, seen: set[int]) -> Iterator[_Entry]:
    """The arrays in an item that is stored under `name`, at any depth."""
    is_tensor = False
    if isinstance(item, _StaticTensor):
        item, is_tensor = item.content, True
    elif isinstance(item, tuple) and len(item) == 2 and isinstance(item[0], str) and _array_in(item[1]) is not None:
        (name, item), is_tensor = item, True  # a dynamic tensor inside a container
    array = _array_in(item)
    if array is not None and name:
        yield _Entry(name, array, place, is_tensor)
    if not isinstance(item, dict | list | tuple) or id(item) in seen:
        return
    seen.add(id(item))
    if isinstance(item, dict):
        names = item.get(_NAMES, {})
        for key, inner in _with_pieces_joined(item).items():
            yield from _entries(inner, str(names.get(key, key)), f"{place}/{key}".removeprefix("/"), seen)
    else:
        for index, inner in enumerate(item):
            yield from _entries(inner, "", f"{place}/{index}".removeprefix("/"), seen)


def _array_in(item: Any) -> Array | None:
    array = item.array if isinstance(item, _Array) else item
    return array if isinstance(array, np.ndarray) else None


def _with_pieces_joined(content: dict[Any, Any]) -> dict[Any, Any]:
    """Under protocols 2 and 3, Paddle splits a very large array."""
    content = dict(content)
    for key, split in content.pop(_PIECES, {}).items():
        pieces: list[Any] = [_array_in(content.pop(piece)) for piece in split["slices"]]
        content[key] = np.concatenate(pieces).reshape(split["OriginShape"])
    return content


def _by_name(entries: Iterable[_Entry]) -> dict[str, Array]:
    """No value may silently win over another of its name, as an averaged copy of a model would over the model."""
    namesakes = collections.defaultdict(list)
    for entry in entries:
        namesakes[entry.name].append(entry)
    arrays = {}
    for name, (first, *others) in namesakes.items():
        rivals = [other for other in others if not np.array_equal(first.array, other.array, equal_nan=True)]
        if not rivals:
            arrays[name] = first.array
        elif first.is_tensor or rivals[0].is_tensor:
            places = f"{first.place} and {rivals[0].place}"
            raise IrtoolError(f"it has two values for '{name}', at {places}; save the ones to use on their own")
        else:
            arrays |= {entry.place: entry.array for entry in (first, *others)}
    return arrays
