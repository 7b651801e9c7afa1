"""From a MODEL argument to the one program that it means."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import attrs

from .ir import IrtoolError, Program
from .ir.rebuild import unfit_shapes
from .translator.declarations import Feeding
from .translator.files.archives import archive_of, unpacked
from .translator.files.disk import explaining_os_errors
from .translator.files.finding import program_files
from .translator.storage import read_model


@contextlib.contextmanager
def located(model: Path, params: Path | None) -> Iterator[tuple[Path, Path | None]]:
    """The program's file, and the archive if it was unpacked from one. It is then there only within the context."""
    with explaining_os_errors():
        archive = archive_of(model)
        with unpacked(archive, model) if archive else contextlib.nullcontext(model) as place:
            first, *others = program_files(place)
            for other in others:
                from ._agreement import check_agreement

                check_agreement(first, other, params)
            yield first, archive


def read_located(model: Path, params: Path | None, feeding: Feeding) -> Program:
    """The sizes that the file leaves unknown stay open, whatever the shapes in `feeding` are."""
    with located(model, params) as (path, archive):
        try:
            program = read_model(path, params, feeding)
        except IrtoolError as error:
            if not feeding.shapes:
                raise
            read_model(path, params, attrs.evolve(feeding, shapes={}))  # if this raises, the shapes are not the cause
            raise unfit_shapes(feeding.shapes, error) from error
    if archive:
        program.sources = (archive, *program.sources)
        program.weights.hint = f"it is not in {params or archive}; name the weights with --params"
    return program
