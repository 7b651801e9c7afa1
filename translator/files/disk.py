"""Reads and writes the user's files: arrays by name, and outputs that appear whole or not at all."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ...ir.errors import IrtoolError
from ...ir.lazy import np
from ...ir.limits import MOST_FILE_BYTES
from ...ir.types import Array
from .foreign import HEAD_BYTES, foreign_kind

if TYPE_CHECKING:
    import zipfile

_LONGEST_KEY = 65_000
Content = str | Callable[[IO[bytes]], None]


@contextlib.contextmanager
def explaining_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise IrtoolError((error.strerror or str(error)).lower(), error.filename) from error


def read_head(path: Path) -> bytes:
    """Enough to tell what kind of file it is."""
    with explaining_os_errors(), path.open("rb") as file:
        return file.read(HEAD_BYTES)


def read_limited(path: Path) -> bytes:
    """The whole of a program or a spec. A stream is read only as far as the limit."""
    chunks = []
    with explaining_os_errors(), path.open("rb") as file:
        size, done = path.stat().st_size, 0
        while max(size, done) <= MOST_FILE_BYTES and (chunk := file.read(size or 1 << 20)):
            chunks.append(chunk)
            done += len(chunk)
        if max(size, done) > MOST_FILE_BYTES:
            kind = foreign_kind(chunks[0] if chunks else file.read(HEAD_BYTES))
            message = f"the file is past irtool's limit of {MOST_FILE_BYTES:,} bytes for a program or a spec"
            raise IrtoolError(message + (f", and seems to be {kind}" if kind else ""), path)
    return b"".join(chunks)


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    sources = [path for path in inputs if path.exists()]
    for path in outputs:
        if path.is_dir():
            raise IrtoolError("this is a folder, and the output needs a file name", path)
        if path.is_file() and any(path.samefile(source) for source in sources):
            raise IrtoolError("this is one of the inputs, and irtool will not write over it", path)


def write_files(contents: Mapping[Path, Content], inputs: Iterable[Path]) -> None:
    """No file is replaced until all have been written."""
    check_outputs(contents, inputs)
    staged: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            try:
                target = draft = path
                if path.is_file() or not path.exists():  # a pipe or a device cannot be replaced
                    target = path.resolve()
                    target.parent.mkdir(parents=True, exist_ok=True)
                    staged[target] = draft = target.with_name(f".irtool-{os.urandom(8).hex()}.tmp")
                with draft.open("wb") as file:
                    if isinstance(content, str):
                        file.write(content.encode())
                    else:
                        content(file)
            except OSError as error:
                raise IrtoolError(f"cannot write it: {(error.strerror or str(error)).lower()}", path) from error
        with explaining_os_errors():
            for target, draft in staged.items():
                draft.replace(target)
    finally:
        for draft in staged.values():
            draft.unlink(missing_ok=True)


def npz_content(arrays: Iterable[tuple[str, Array]], comment: str = "") -> Content:
    """Unlike `numpy.savez`, this takes any name, and needs only one array in memory at a time."""

    def write(file: IO[bytes]) -> None:
        import zipfile

        with zipfile.ZipFile(file, "w") as archive:
            archive.comment = comment.encode()
            for name, array in arrays:
                if "\0" in name or len(name.encode()) > _LONGEST_KEY:  # zipfile would cut it short, or crash
                    raise IrtoolError(f"an .npz file cannot hold the name {name[:80]!r}")
                with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)

    return write


def index_npz(path: Path) -> dict[str, Callable[[], Array]]:
    """A loader for each array of an .npz file."""
    import zipfile

    with _reading_npz(path):
        archive = zipfile.ZipFile(path)  # open while any loader lives, since opening it reads the whole index
    return {
        name.removesuffix(".npy"): functools.partial(_read_member, path, archive, name) for name in archive.namelist()
    }


def npz_comment(path: Path) -> str:
    import zipfile

    with _reading_npz(path), zipfile.ZipFile(path) as archive:
        return archive.comment.decode(errors="replace")


def read_npz(path: Path) -> dict[str, Array]:
    return {name: load() for name, load in index_npz(path).items()}


def _read_member(path: Path, archive: "zipfile.ZipFile", member: str) -> Any:
    with _reading_npz(path), archive.open(member) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


@contextlib.contextmanager
def _reading_npz(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, zlib and NumPy's header parser each have their own
        head = read_head(path)
        kind = None if head.startswith(b"PK") else foreign_kind(head)
        cause = f"but {kind}" if kind else f"({error})"
        raise IrtoolError(f"this is not a readable .npz file of named arrays {cause}", path) from error
