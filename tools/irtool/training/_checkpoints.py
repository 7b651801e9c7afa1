"""State on disk."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from .._api import PathLike
from ..backends.runtime.dlpack import on_host
from ..ir.arguments import checked
from ..ir.types import Array
from ..translator.files.checkpoints import Checkpoint, Progress, comment_of_run, comment_of_state
from ..translator.files.disk import explaining_os_errors
from ..translator.files.npz import npz_content
from ..translator.files.outputs import write_files
from ..translator.files.pickles import is_pickle, pickle_content, read_pickle
from ..translator.files.suffixes import output_format, suffix_of
from ._paddle_shards import PLACEMENTS, files_of_shards, merged_shards

Arrays = Iterable[tuple[str, Array]]


@checked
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


@checked
def save_state(state: Mapping[str, Array], path: PathLike) -> None:
    """Write a checkpoint, whole or not at all. A `.pdparams` or `.pdopt` is written as Paddle writes one."""
    write_state(((name, on_host(array)) for name, array in state.items()), state, Path(path), ())


def state_format(path: Path) -> str:
    return output_format(path, "variables", "npz", "pickle")


def write_state(arrays: Arrays, names: Iterable[str], path: Path, inputs: Iterable[Path]) -> None:
    if state_format(path) == "pickle":
        write_files({path: pickle_content(arrays)}, inputs)
    else:
        write_files({path: npz_content(arrays, comment_of_state(names))}, inputs)


def write_run(arrays: Arrays, progress: Progress, path: Path, inputs: Iterable[Path]) -> None:
    write_files({path: npz_content(arrays, comment_of_run(progress))}, inputs)
