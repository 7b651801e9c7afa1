"""Opens a model that is in a tar or zip archive, as Paddle's model zoo ships them."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from ...ir.errors import IrtoolError
from .disk import read_head
from .finding import programs_in
from .foreign import foreign_kind
from .suffixes import ARCHIVES, suffix_of

# Folders in which archivers keep notes on each file, under the file's own name.
_NOTES = ("__MACOSX", "PaxHeader")
_SCRATCH = "irtool-unpacked-"


def archive_of(model: Path) -> Path | None:
    """The archive that `model` is, or is inside of, as in `zoo.tar/det/inference`."""
    for path in model, *model.parents:
        if suffix_of(path) in ARCHIVES and path.is_file():
            kind = foreign_kind(read_head(path)) or ""
            return path if "archive" in kind else None
    return None


@contextlib.contextmanager
def unpacked(archive: Path, model: Path) -> Iterator[Path]:
    """Where `model` is in a scratch folder. A file that is opened meanwhile can still be read afterwards."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix=_SCRATCH, ignore_cleanup_errors=True) as name:
        scratch = Path(name)
        try:
            _unpack(archive, scratch)
            yield _model_folder(scratch) if model == archive else scratch / model.relative_to(archive)
        except IrtoolError as error:
            raise IrtoolError(str(error).replace(name, str(archive))) from error


def path_in(archive: Path, file: Path) -> Path:
    """What the user calls a file that was unpacked."""
    scratch = next(folder for folder in file.parents if folder.name.startswith(_SCRATCH))
    return archive / file.relative_to(scratch)


def stays_inside(name: str) -> bool:
    """Whether a name, which may hold slashes, is that of a file within a folder."""
    return not Path(name).anchor and ".." not in Path(name).parts and "\0" not in name


def _unpack(archive: Path, scratch: Path) -> None:
    """Only plain files are made, so no link can lead a later one out of the folder."""
    import tarfile
    import zipfile

    try:
        if read_head(archive).startswith(b"PK"):
            with zipfile.ZipFile(archive) as zipped:
                _check_members({each.filename: each.file_size for each in zipped.infolist()}, scratch)
                zipped.extractall(scratch)
        else:
            with tarfile.open(archive) as tar:
                files = [each for each in tar if each.isfile()]
                _check_members({each.name: each.size for each in files}, scratch)
                tar.extraction_filter = lambda member, folder: member  # they are checked
                for each in files:
                    tar.extract(each, scratch, set_attrs=False)
    except IrtoolError:
        raise
    except Exception as error:  # each decompressor has its own
        cause = str(error).partition("\n")[0].rstrip(":")
        raise IrtoolError(f"the archive cannot be unpacked, and may be cut short ({cause})", archive) from error


def _check_members(sizes: dict[str, int], scratch: Path) -> None:
    import shutil

    for name in sizes:
        if not stays_inside(name):
            raise IrtoolError(f"the archive has a file, '{name}', that would be unpacked outside its folder", scratch)
    needed, free = sum(sizes.values()), shutil.disk_usage(scratch).free
    if needed > free:
        raise IrtoolError(f"it unpacks to {needed:,} bytes, and {scratch.parent} has {free:,} free", scratch)


def _model_folder(scratch: Path) -> Path:
    """The one folder with a program. Without any, the one with files, so that the error can say what they are."""
    with_files = []
    for folder, subfolders, files in os.walk(scratch):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith(_NOTES))
        if any(not name.startswith("._") for name in files):
            with_files.append(Path(folder))
    with_programs = [folder for folder in with_files if programs_in(folder)]
    if len(with_programs) > 1:
        names = ", ".join(str(programs_in(folder)[0]) for folder in with_programs)
        raise IrtoolError(f"the archive holds several models; name one of {names}", scratch)
    return (with_programs or with_files or [scratch])[0]
