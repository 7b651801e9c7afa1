"""Reads the user's files."""

import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from pathlib import Path

from ...ir.errors import IrtoolError
from ...ir.limits import MOST_FILE_BYTES
from .foreign import HEAD_BYTES, foreign_kind


@contextlib.contextmanager
def explaining_os_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise IrtoolError(cause_of(error), error.filename) from error


def cause_of(error: OSError) -> str:
    return (error.strerror or str(error)).lower()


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


def stamp_of(file: Path | int) -> tuple[int, int, int] | None:
    """What changes when a file is written or replaced. `None` if there is no such file."""
    try:
        status = os.stat(file)
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


class OpenFile:
    """A file that is read later, and is sliced as `bytes` are. It gives what it held when it was opened, or an error.

    It may be deleted or replaced meanwhile. It is not mapped, since a mapping follows whatever is written to the file.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = path.open("rb")
        weakref.finalize(self, self.file.close)
        self._stamp = stamp_of(self.file.fileno())
        self._size = os.fstat(self.file.fileno()).st_size
        self._seeking = threading.Lock()

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, span: slice) -> bytes:
        start, stop, _ = span.indices(self._size)
        pieces = []
        while start < stop and (piece := self._read(start, stop - start)):
            pieces.append(piece)
            start += len(piece)
        self.check_unchanged()
        return b"".join(pieces)

    def _read(self, start: int, count: int) -> bytes:
        if sys.platform == "win32":
            with self._seeking:
                self.file.seek(start)
                return self.file.read(count)
        return os.pread(self.file.fileno(), count, start)  # forked processes share the file's position

    def check_unchanged(self) -> None:
        if stamp_of(self.file.fileno()) != self._stamp:
            raise IrtoolError("the file was written to after irtool opened it; load it again", self.path)
