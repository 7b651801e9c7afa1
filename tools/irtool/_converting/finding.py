"""Finds the models in a tree, and the files that belong with each."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path

import attrs

from ..ir import IrtoolError
from ..translator.files.archives import archive_of
from ..translator.files.disk import explaining_os_errors
from ..translator.files.finding import programs_in
from ..translator.files.suffixes import ARCHIVES, PICKLES, suffix_of

# Folders of notes that archivers and Python leave. Hidden ones are passed over too.
_NOTES = (".", "__MACOSX", "PaxHeader", "__pycache__")
# Weights, and other forms of a model. None is a side file.
_MODEL_PARTS = (*ARCHIVES, *PICKLES, ".pdiparams", ".onnx", "params", "__params__")
_MODEL_PART_ENDINGS = (".pdiparams.info", ".ir.npz", ".onnx.data")


@attrs.frozen
class Found:
    """One model. Its `forms` are the programs with one name, such as `a.pdmodel` and `a.json`, or else an archive."""

    forms: tuple[Path, ...]
    is_archive: bool = False
    problem: IrtoolError | None = None

    @property
    def path(self) -> Path:
        return self.forms[0]

    @property
    def name(self) -> str:
        """What its output is called, without a suffix. For an archive, that is a folder."""
        if self.is_archive:
            return self.path.stem.removesuffix(".tar")
        return _name_of(self.path)


def _name_of(program: Path) -> str:
    return "model" if suffix_of(program) == "__model__" else program.stem


def models_under(folder: Path, left_out: Path | None = None) -> Iterator[Found]:
    """A folder that cannot be read counts as a model with a problem, so that it is not passed over in silence."""
    try:
        with explaining_os_errors():
            programs = programs_in(folder)
            archives = [path for path in _entries(folder) if archive_of(path) == path]
            subfolders = _subfolders(folder, left_out)
    except IrtoolError as error:
        yield Found((folder,), problem=error)
        return
    for name in sorted(set(map(_name_of, programs))):
        yield Found(tuple(path for path in programs if _name_of(path) == name))
    for subfolder in subfolders:
        yield from models_under(subfolder, left_out)
    for archive in archives:  # last, since one that lies beside its unpacked folder is not needed
        yield Found((archive,), is_archive=True)


def side_files(folder: Path, own: Collection[Path], left_out: Path | None) -> Iterator[Path]:
    """The files of a model's folder, and of its subfolders that hold no model, but for the model's `own`."""
    programs = programs_in(folder)
    for path in _entries(folder):
        is_model_part = suffix_of(path) in _MODEL_PARTS or path.name.lower().endswith(_MODEL_PART_ENDINGS)
        if path.is_file() and not is_model_part and path not in programs and path not in own:
            yield path
    for subfolder in _subfolders(folder, left_out):
        if not any(models_under(subfolder, left_out)):
            yield from side_files(subfolder, own, left_out)


def _entries(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if not name.startswith(_NOTES)]


def _subfolders(folder: Path, left_out: Path | None) -> list[Path]:
    """Links are followed, but not back to a folder on the way here."""
    barred = {each.resolve() for each in (folder, *folder.parents, *filter(None, [left_out]))}
    barred |= set(folder.resolve().parents)
    return [path for path in _entries(folder) if path.is_dir() and path.resolve() not in barred]
