"""Files that name their variables. irtool's own is an .npz whose archive comment gives the version of the format."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import attrs

from ...ir.errors import IrtoolError
from ...ir.lazy import np
from ...ir.names import SEED
from ...ir.types import Array
from .disk import read_head
from .foreign import NPZ, foreign_kind
from .npz import Npz
from .pickles import is_pickle, read_pickle
from .suffixes import in_any_case

_FORMAT, _VERSIONS = "irtool.checkpoint", ("1", "2")
FINAL = "final/"
_KEY_OF_A_RUN = re.compile(r"(final|\d+)/")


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

    def loaders(self) -> dict[str, Callable[[], Array]]:
        """What reads each variable."""
        prefix = FINAL if self._is_run else ""
        return {
            key.removeprefix(prefix): load for key, load in self._arrays.loaders().items() if key.startswith(prefix)
        }

    def variables(self) -> dict[str, Array]:
        return {name: load() for name, load in self.loaders().items()}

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


def comment_of_run(progress: Progress | None) -> str:
    return f"{_FORMAT} 2 {json.dumps({'run': attrs.asdict(progress) if progress else None})}"


def comment_of_state(names: Iterable[str]) -> str:
    """Version 1, which every release reads, is written unless it could mistake one of the `names`."""
    is_mistakable = any(name.startswith(FINAL) for name in names)
    return comment_of_run(None) if is_mistakable else f"{_FORMAT} 1"


def is_checkpoint(path: Path) -> bool:
    return is_pickle(path) or _is_npz(path)


def _is_npz(path: Path) -> bool:
    return path.is_file() and foreign_kind(read_head(path)) == NPZ


def seed_in(weights: Path | None) -> Array:
    """The state of the random numbers, which only irtool's own checkpoints hold."""
    loaders = Checkpoint(weights).loaders() if weights and _is_npz(weights) else {}
    return loaders[SEED]() if SEED in loaders else np.zeros((), "int64")


def variables_in(path: Path, names: Collection[str]) -> dict[str, tuple[Path, Callable[[], Array]]]:
    """For each of these variables that a checkpoint has, its file and what reads it. Any others are ignored."""
    if not is_pickle(path):
        return {name: (path, load) for name, load in Checkpoint(path).loaders().items() if name in names}
    found: dict[str, tuple[Path, Callable[[], Array]]] = {}
    # Paddle keeps the optimiser's variables in a file of their own, which an inference model does without.
    for file in filter(os.path.isfile, dict.fromkeys([path, in_any_case(path.with_suffix(".pdopt"))])):
        if file == path or any(name not in found for name in names):
            found = {name: (file, array.view) for name, array in read_pickle(file).items() if name in names} | found
    return found
