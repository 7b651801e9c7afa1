"""Stores a program in one of Paddle's formats, with its weights beside it."""

from pathlib import Path
from typing import IO

from ..ir import IrtoolError, Program
from .files.disk import Content, explaining_os_errors
from .pir.writer import write_pir
from .storage import PADDLE_FORMATS
from .writers.legacy import write_legacy
from .writers.weights import stored_types, weight_chunks


def exported(program: Program, format: str) -> tuple[bytes, Program]:
    return write_pir(program) if format == "json" else write_legacy(program)


def paddle_files(program: Program, path: Path, format: str) -> dict[Path, Content]:
    """A program that was read without its weights is written without them."""
    data, written = exported(program, format)
    weights = path.with_suffix(".pdiparams")
    if weights == path:
        raise IrtoolError("this is the name of the weights; name the program, as .json or .pdmodel", path)

    def write_program(file: IO[bytes]) -> None:
        file.write(data)

    def write_weights(file: IO[bytes]) -> None:
        file.writelines(weight_chunks(written))

    names, is_stream = stored_types(written), path.exists() and not path.is_file()
    if is_stream or (names and not any(name in written.weights for name in names) and not weights.exists()):
        return {path: write_program}
    with explaining_os_errors():
        owner = _owner(weights, path, program)
        if owner and not _holds(weights, written):
            message = f"these weights belong to {owner.name}, and the output's differ; give the output another name"
            raise IrtoolError(message, weights)
    return {path: write_program} if owner else {weights: write_weights, path: write_program}


def _owner(weights: Path, output: Path, program: Program) -> Path | None:
    """Another program that needs this file: the input, or one of the same name in the other format."""
    if not weights.is_file():
        return None
    if any(source.exists() and weights.samefile(source) for source in program.sources):
        return program.sources[0]
    others = (output.with_suffix(suffix) for suffix in PADDLE_FORMATS if suffix != output.suffix)
    return next((other for other in others if other.is_file()), None)


def _holds(weights: Path, program: Program) -> bool:
    with weights.open("rb") as file:
        return all(file.read(len(chunk)) == chunk for chunk in weight_chunks(program)) and not file.read(1)
