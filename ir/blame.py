"""Reports what goes wrong in a user's own code: an op, a rule, a pattern or a pass."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from .errors import IrtoolError


def describe(error: BaseException, file: str | None = None) -> str:
    """An exception on one line, with the last line of `file`, or else of any file, that it passed through."""
    import traceback

    frames = traceback.extract_tb(error.__traceback__)
    last = ([frame for frame in frames if frame.filename == file] or frames)[-1]
    place = "" if isinstance(error, SyntaxError) else f" ({Path(last.filename).name}, line {last.lineno})"
    return f"{type(error).__name__}: {error}{place}"


def file_of(function: object) -> str | None:
    return getattr(getattr(function, "__code__", None), "co_filename", None)


@contextlib.contextmanager
def blaming(role: str, function: Callable[..., object]) -> Iterator[None]:
    """Turn a crash in a user's function into an error that says which function it was."""
    try:
        yield
    except (IrtoolError, MemoryError):
        raise
    except Exception as error:
        raise IrtoolError(f"{role} raised {describe(error, file_of(function))}") from error
