"""From a MODEL argument to the one program that it means."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from .ir import IrtoolError, Program
from .ir.rebuild import OpenShapes, unfit_shapes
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


def read_located(
    model: Path,
    params: Path | None,
    lod_levels: Mapping[str, int] | None = None,
    micro_batches: int = 1,
    shapes: OpenShapes | None = None,
) -> Program:
    """`shapes` overrides the fixed sizes that the file declares, and leaves its unknown ones open."""
    with located(model, params) as (path, archive):
        try:
            program = read_model(path, params, lod_levels, micro_batches, shapes)
        except IrtoolError as error:
            if not shapes:
                raise
            read_model(path, params, lod_levels, micro_batches)  # if this raises too, the shapes are not the cause
            raise unfit_shapes(shapes, error) from error
    if archive:
        program.sources = (archive, *program.sources)
        program.weights.hint = f"it is not in {params or archive}; name the weights with --params"
    return program
