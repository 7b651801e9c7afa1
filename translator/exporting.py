"""Stores a program in one of Paddle's formats, with its weights beside it."""

import itertools
import os
from pathlib import Path
from typing import IO

from ..ir import IrtoolError, Program
from .files.disk import explaining_os_errors, read_head
from .files.finding import programs_in
from .files.outputs import Content, is_stream
from .files.suffixes import in_any_case, suffix_of
from .files.weights import weights_file
from .pir.writer import write_pir
from .storage import format_of, read_model
from .writers.legacy import write_legacy
from .writers.weights import stored_types, weight_chunks


def exported(
    program: Program, format: str, *, json_version: int | None = None, plain_ops: bool = False
) -> tuple[bytes, Program]:
    """The bytes of the file, and the program as it was written."""
    if format == "json":
        return write_pir(program, json_version, plain_ops)
    if json_version is not None or plain_ops:
        setting = "plain ops" if json_version is None else "a JSON version"
        raise IrtoolError(f"{setting} can be chosen only for Paddle 3's .json, and this output is a .pdmodel")
    return write_legacy(program)


def program_content(data: bytes, format: str) -> Content:
    def write(file: IO[bytes]) -> None:
        file.write(data)

    return data.decode() if format == "json" else write


def paddle_files(
    program: Program, path: Path, format: str, *, json_version: int | None = None, plain_ops: bool = False
) -> dict[Path, Content]:
    """A program that was read without its weights is written without them."""
    data, written = exported(program, format, json_version=json_version, plain_ops=plain_ops)
    alone = {path: program_content(data, format)}
    if is_stream(path):
        return alone
    with explaining_os_errors():
        weights, names = _weights_place(path), stored_types(written)
        if names and not any(name in written.weights for name in names) and not weights.exists():
            return alone
        if format == "json" and not names and not weights.exists():
            return alone  # Paddle 3's predictor needs no file then, and fails on an empty one
        others = _other_readers(weights, path, program)
        for other in others:
            if not _keeps_its_weights(other, weights, written):
                message = f"these weights belong to {other.name}, and the output's differ; give the output another name"
                raise IrtoolError(message, weights)
        if others and weights.exists():
            return alone
    return {weights: lambda file: file.writelines(weight_chunks(written)), **alone}


def _weights_place(path: Path) -> Path:
    """Where Paddle and irtool will look for them."""
    if suffix_of(path) != "__model__":
        return in_any_case(path.with_suffix(".pdiparams"))
    usual = in_any_case(path.with_name("__params__"))
    return weights_file(path, coming=usual) or usual


def _other_readers(weights: Path, output: Path, program: Program) -> list[Path]:
    """The other programs that take their weights from this file, or would once it is there."""
    if weights.is_file() and any(os.path.exists(source) and weights.samefile(source) for source in program.sources):
        return [program.sources[0]]
    readers = []
    for place in dict.fromkeys([weights, Path(os.path.realpath(weights))]):  # a link may lead to another model's
        neighbours = programs_in(place.parent) if place.parent.is_dir() else []
        readers += [other for other in neighbours if weights_file(other, coming=place) == place]
    readers = [other for other in readers if os.path.realpath(other) != os.path.realpath(output)]
    return [other for other in readers if format_of(other, read_head(other)) != "ir"]


def _keeps_its_weights(other: Path, weights: Path, written: Program) -> bool:
    if weights.is_file():
        with weights.open("rb") as file:
            return all(file.read(len(chunk)) == chunk for chunk in weight_chunks(written)) and not file.read(1)
    try:
        old = read_model(other, None)
    except IrtoolError:
        return weights_file(other) is None
    if not any(name in old.weights for name in stored_types(old)):
        return True
    # The new file would hide those that it has now, such as a .pdparams.
    return all(a == b for a, b in itertools.zip_longest(weight_chunks(old), weight_chunks(written)))
