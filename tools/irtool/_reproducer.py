"""Writes what it takes to see a pass fail again."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from .passes import PassError
from .translator.files.outputs import write_files
from .translator.storage import ir_files


def write_reproducer(error: PassError, path: Path, plugins: Sequence[Path]) -> str:
    """Save the program that the pass was given, and return the command that runs the pass on it."""
    flags = [word for plugin in plugins for word in ("--plugin", str(plugin))]
    command = shlex.join(["irtool", "opt", str(path), "-p", error.step, *flags])
    comment = "".join(f"# {line}\n" for line in f"{error}\n{command}".splitlines())
    files = ir_files(error.program, path) | {path: f"{comment}{error.program}"}
    write_files(files, [*error.program.sources, *plugins])
    return command
