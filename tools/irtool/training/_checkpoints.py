"""State on disk. A checkpoint is an .npz file whose archive comment gives the version of the format."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import attrs

from .._api import PathLike
from ..backends.runtime.dlpack import on_host
from ..ir import IrtoolError
from ..ir.types import Array
from ..translator.files.disk import explaining_os_errors
from ..translator.files.npz import Npz, npz_content
from ..translator.files.outputs import write_files
from ..translator.files.pickles import is_pickle, pickle_content, read_pickle
from ..translator.files.suffixes import output_format, suffix_of
from ._paddle_shards import PLACEMENTS, files_of_shards, merged_shards

_FORMAT, _VERSIONS = "irtool.checkpoint", ("1", "2")
FINAL = "final/"
_KEY_OF_A_RUN = re.compile(r"(final|\d+)/")
Arrays = Iterable[tuple[str, Array]]


@attrs.frozen
class Progress:
    """The number of a run's last finished step, and a digest of its batches up to that one."""

    step: int = attrs.field(validator=attrs.validators.instance_of(int))
    batches: str


class Checkpoint:
    """Variables alone, or the output of a run, which has them as `final/NAME` beside its fetches."""

    def __init__(self, path: Path) -> None:
        self._arrays = Npz(path)
        self.progress: Progress | None = None
        kind, _, rest = self._arrays.comment.partition(" ")
        version, _, details = rest.partition(" ")
        if kind != _FORMAT or version == "1":
            self._is_run = _looks_like_a_run(list(self._arrays))
        elif version in _VERSIONS:
            self.progress = _progress_in(details, path)
            self._is_run = self.progress is not None
        else:
            message = f"the checkpoint has format version {version}, and this irtool reads up to {_VERSIONS[-1]}"
            raise IrtoolError(message, path)

    def variables(self) -> dict[str, Array]:
        prefix = FINAL if self._is_run else ""
        return {key.removeprefix(prefix): self._arrays[key] for key in self._arrays if key.startswith(prefix)}

    def fetches(self) -> dict[str, Array]:
        return {key: self._arrays[key] for key in self._arrays if self._is_run and not key.startswith(FINAL)}


def _looks_like_a_run(keys: list[str]) -> bool:
    """A file of version 1 does not say which kind it is."""
    return any(key.startswith(FINAL) for key in keys) and all(map(_KEY_OF_A_RUN.match, keys))


def _progress_in(details: str, path: Path) -> Progress | None:
    try:
        run = json.loads(details)["run"]
        return None if run is None else Progress(**run)
    except (ValueError, TypeError, KeyError, RecursionError):
        raise IrtoolError("the checkpoint has format version 2, but its zip comment is damaged", path) from None


def load_state(*paths: PathLike) -> dict[str, Array]:
    """Variables by name, from .npz, .pdparams and .pdopt files. A later file outranks an earlier one.

    A .pdattr file stands for the whole of its distributed checkpoint, whose parts are merged.
    """
    state: dict[str, Array] = {}
    for path in map(Path, paths):
        with explaining_os_errors():
            if suffix_of(path) == PLACEMENTS:
                state |= merged_shards(path)
            else:
                state |= read_pickle(path) if is_pickle(path) else Checkpoint(path).variables()
    return state


def files_of_state(paths: Iterable[Path]) -> list[Path]:
    """All that `load_state` reads."""
    return [file for path in paths for file in (files_of_shards(path) if suffix_of(path) == PLACEMENTS else [path])]


def save_state(state: Mapping[str, Array], path: PathLike) -> None:
    """Write a checkpoint, whole or not at all. A `.pdparams` or `.pdopt` is written as Paddle writes one."""
    write_state(((name, on_host(array)) for name, array in state.items()), state, Path(path), ())


def state_format(path: Path) -> str:
    return output_format(path, "variables", "npz", "pickle")


def write_state(arrays: Arrays, names: Iterable[str], path: Path, inputs: Iterable[Path]) -> None:
    """Version 1, which every release reads, is written unless it could mistake one of the `names`."""
    if state_format(path) == "pickle":
        write_files({path: pickle_content(arrays)}, inputs)
    else:
        is_mistakable = any(name.startswith(FINAL) for name in names)
        write_files({path: npz_content(arrays, _comment(None) if is_mistakable else f"{_FORMAT} 1")}, inputs)


def write_run(arrays: Arrays, progress: Progress, path: Path, inputs: Iterable[Path]) -> None:
    write_files({path: npz_content(arrays, _comment(progress))}, inputs)


def _comment(progress: Progress | None) -> str:
    return f"{_FORMAT} 2 {json.dumps({'run': attrs.asdict(progress) if progress else None})}"
