"""Reads and writes .npz files: arrays by name.

The format has no name for bfloat16. As with `numpy.savez`, it is stored as two untyped bytes, and no other type is.
"""

import contextlib
import functools
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ...ir.errors import IrtoolError
from ...ir.lazy import np
from ...ir.types import Array, DType
from .disk import OpenFile, read_head
from .foreign import foreign_kind
from .outputs import Content

if TYPE_CHECKING:
    import zipfile

_LONGEST_KEY = 65_000
# What would lead a program that unpacks the archive out of its folder: a root, a drive or a parent.
_WAY_OUT = r"^[/\\]|(?<=^[A-Za-z]):(?=[/\\])|(?<![^/\\])\.\.(?=[/\\])"
# The comment of a member whose name is percent-encoded.
_ENCODED = b"irtool.name 1"


def npz_content(arrays: Iterable[tuple[str, Array]], comment: str = "") -> Content:
    """Unlike `numpy.savez`, this takes any name, and needs only one array in memory at a time."""

    def write(file: IO[bytes]) -> None:
        import zipfile

        taken = set()
        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = comment.encode()
            for name, array in arrays:
                member = _member_for(name)
                is_cut_short = "\0" in name or len(member.filename.encode()) > _LONGEST_KEY
                if is_cut_short or member.filename in taken:
                    raise IrtoolError(f"an .npz file cannot hold the name {name[:80]!r}")
                taken.add(member.filename)
                with archive.open(member, "w", force_zip64=True) as content:
                    _write_array(content, array)

    return write


def _write_array(file: IO[bytes], array: Array) -> None:
    """NumPy's own writer would copy the elements on their way into an archive."""
    if array.flags.c_contiguous and (array.dtype.kind in "biuf" or array.dtype.name == DType.bf16.value):
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        file.write(array.reshape(-1).view("uint8").data)
    else:
        np.lib.format.write_array(file, array, allow_pickle=False)


def _member_for(name: str) -> "zipfile.ZipInfo":
    import zipfile

    if not re.search(_WAY_OUT, name):
        return zipfile.ZipInfo(f"{name}.npy")
    encoded = re.sub(f"%|{_WAY_OUT}", lambda found: "".join(f"%{ord(each):02X}" for each in found[0]), name)
    member = zipfile.ZipInfo(f"{encoded}.npy")
    member.comment = _ENCODED
    return member


def _name_of(member: "zipfile.ZipInfo") -> str:
    from urllib.parse import unquote

    name = member.filename.removesuffix(".npy")
    return unquote(name) if member.comment == _ENCODED else name


class Npz:
    """An open .npz file. Its arrays are read when they are asked for."""

    def __init__(self, path: Path) -> None:
        import zipfile

        with _reading(path):
            self._source = OpenFile(path)
            self._archive = zipfile.ZipFile(self._source.file)
        self._members = {_name_of(member): member for member in self._archive.infolist()}
        self.comment = self._archive.comment.decode(errors="replace")

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __getitem__(self, name: str) -> Any:
        self._source.check_unchanged()
        with _reading(self._source.path), self._archive.open(self._members[name]) as file:
            array = np.lib.format.read_array(file, allow_pickle=False)
        return array.view(DType.bf16.value) if array.dtype == "V2" else array

    def loaders(self) -> dict[str, Callable[[], Array]]:
        return {name: functools.partial(self.__getitem__, name) for name in self}

    def checksum(self, name: str) -> int:
        return self._members[name].CRC


def read_npz(path: Path) -> dict[str, Array]:
    arrays = Npz(path)
    return {name: arrays[name] for name in arrays}


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, zlib and NumPy's header parser each have their own
        head = read_head(path)
        kind = None if head.startswith(b"PK") else foreign_kind(head)
        cause = f"but {kind}" if kind else f"({error})"
        raise IrtoolError(f"this is not a readable .npz file of named arrays {cause}", path) from error
