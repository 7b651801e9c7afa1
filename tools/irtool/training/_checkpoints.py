"""State on disk. A checkpoint is an .npz file whose archive comment gives the version of the format."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from .._api import PathLike
from ..ir import IrtoolError
from ..ir.types import Array
from ..translator.files.disk import explaining_os_errors, npz_comment, npz_content, read_npz, write_files
from ..translator.files.pickles import SUFFIXES, read_pickle

_FORMAT, _VERSION = "irtool.checkpoint", 1
FINAL = "final/"


def load_state(*paths: PathLike) -> dict[str, Array]:
    """Variables by name, from .npz, .pdparams and .pdopt files. A later file outranks an earlier one."""
    state: dict[str, Array] = {}
    for path in map(Path, paths):
        with explaining_os_errors():
            state |= read_pickle(path) if path.suffix in SUFFIXES else _read_checkpoint(path)
    return state


def _read_checkpoint(path: Path) -> dict[str, Array]:
    kind, _, version = npz_comment(path).partition(" ")
    if kind == _FORMAT and version != str(_VERSION):
        raise IrtoolError(
            f"the checkpoint has format version {version}, and this irtool reads version {_VERSION}", path
        )
    arrays = read_npz(path)
    return {name.removeprefix(FINAL): array for name, array in arrays.items() if name.startswith(FINAL)} or arrays


def save_state(state: Mapping[str, Array], path: PathLike) -> None:
    """Write a checkpoint, whole or not at all."""
    write_checkpoint(state.items(), Path(path), ())


def write_checkpoint(arrays: Iterable[tuple[str, Array]], path: Path, inputs: Iterable[Path]) -> None:
    write_files({path: npz_content(arrays, f"{_FORMAT} {_VERSION}")}, inputs)
