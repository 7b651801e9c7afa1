"""Gives damaged files to irtool's readers. Each must give a result or an irtool error, within the time and memory."""

import argparse
import collections
import contextlib
import functools
import io
import pickle
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections.abc import Callable
from pathlib import Path
from random import Random
from typing import Any

import attrs
import mutations
import numpy as np
from source_tree import ROOT

import irtool
from irtool.passes import run_passes
from irtool.training import Sharding, load_state
from irtool.translator.files.desc import VarDesc, read_program
from irtool.translator.files.weights import index_weights

_FIXTURES = ROOT / "tests" / "fixtures"
_SEGMENTER = _FIXTURES / "models" / "segmenter"
_MEMORY_BYTES, _CPU_SECONDS, _LARGEST_SAMPLE = 2 << 30, 5, 12_000


class _Hang(BaseException):
    """No `except Exception` in a reader can swallow it."""


@attrs.frozen
class _Format:
    file: str
    share: int
    sample: Callable[[Random], bytes]
    mutate: Callable[[bytes, Random], bytes]
    read: Callable[[Path], object]


@functools.cache
def _programs() -> list[bytes]:
    programs = [path.read_bytes() for path in sorted(_FIXTURES.rglob("*.pdmodel"))]
    for path in sorted(_FIXTURES.glob("ops/*.npz")):
        with np.load(path) as arrays:
            programs += [arrays[key].tobytes() for key in arrays if key.endswith("|program")]
    return [program for program in programs if len(program) < _LARGEST_SAMPLE]


@functools.cache
def _converted(program: bytes, suffix: str, passes: str) -> bytes:
    """Nothing, if the format cannot hold the program."""
    with tempfile.TemporaryDirectory() as folder, contextlib.suppress(irtool.IrtoolError):
        (source := Path(folder, "in.pdmodel")).write_bytes(program)
        run_passes(loaded := irtool.load(source), passes, verify=False)
        irtool.save(loaded, target := Path(folder, f"out{suffix}"))
        return target.read_bytes()
    return b""


def _sample_as(suffix: str, *pipelines: str) -> Callable[[Random], bytes]:
    def sample(random: Random) -> bytes:
        while True:
            data = _converted(random.choice(_programs()), suffix, random.choice(pipelines))
            if 0 < len(data) < _LARGEST_SAMPLE:
                return data

    return sample


def _arrays(random: Random) -> dict[str, np.typing.NDArray[np.generic]]:
    return {name: np.ones((2, 3), random.choice(["float32", "int64", "bool"])) for name in ("w", "final/b")}


def _pickle(random: Random) -> bytes:
    arrays = _arrays(random)
    pieces = {"UnpackBigParamInfor@@": {"whole": {"OriginShape": (12,), "slices": list(arrays)}}}
    extra: Any = random.choice(
        [pieces, {"StructuredToParameterName@@": {"w": "v"}}, {"inner": {"a": ("b", arrays["w"])}}]
    )
    return pickle.dumps({**arrays, **extra}, random.randint(2, 5))


def _npz(random: Random) -> bytes:
    save: Callable[..., None] = random.choice([np.savez, np.savez_compressed])
    save(file := io.BytesIO(), **_arrays(random))
    return file.getvalue()


def _read_model(path: Path) -> str:
    return str(irtool.load(path))


def _read_weights(path: Path) -> object:
    return [record.load() for record in index_weights(path, path, _stored_variables()).values()]


@functools.cache
def _stored_variables() -> list[VarDesc]:
    (block,) = read_program((_SEGMENTER / "model.pdmodel").read_bytes())
    return [variable for variable in block.variables.values() if variable.is_stored]


def _file(path: Path) -> Callable[[Random], bytes]:
    return lambda random: path.read_bytes()


_FORMATS = {
    "protobuf": _Format("a.pdmodel", 6, lambda random: random.choice(_programs()), mutations.of_protobuf, _read_model),
    "ir": _Format("a.ir", 6, _sample_as(".ir", "", "", "", "kernels"), mutations.of_text, _read_model),
    "json": _Format("a.json", 4, _sample_as(".json", ""), mutations.of_json, _read_model),
    "weights": _Format("w", 1, _file(_SEGMENTER / "model.pdiparams"), mutations.of_bytes, _read_weights),
    "pickle": _Format("a.pdparams", 2, _pickle, mutations.of_bytes, load_state),
    "npz": _Format("a.npz", 1, _npz, mutations.of_bytes, load_state),
    "sharding": _Format("a.json", 1, _file(_FIXTURES / "stored/1/sharding.json"), mutations.of_json, Sharding.load),
}


def _damaged(format: _Format, random: Random) -> bytes:
    data = format.sample(random)
    mutate = mutations.of_bytes if random.random() < 0.15 else format.mutate
    for _ in range(random.choice([1, 1, 2, 3])):
        data = mutate(data, random) if data else data
    return data


def _outcome(format: _Format, path: Path) -> str:
    """`read`, `refused`, or else what went wrong and where."""
    signal.setitimer(signal.ITIMER_PROF, _CPU_SECONDS)
    try:
        format.read(path)
    except (Exception, _Hang) as error:
        if isinstance(error, irtool.IrtoolError):
            return "refused"
        frames = traceback.extract_tb(error.__traceback__)
        places = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames if frame.filename != __file__]
        return f"{type(error).__name__} at {' '.join(places[-4:])}"
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return "read"


def _interrupt(*_: object) -> None:
    raise _Hang


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", help=f"by default all of {', '.join(_FORMATS)}")
    parser.add_argument("--count", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="a folder for the first input of each kind of failure")
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    signal.signal(signal.SIGPROF, _interrupt)
    warnings.simplefilter("error")
    names = [name for name in options.formats or _FORMATS for _ in range(_FORMATS[name].share)]
    counts: dict[str, collections.Counter[str]] = {name: collections.Counter() for name in names}
    with tempfile.TemporaryDirectory() as folder:
        for number in range(options.count):
            format = _FORMATS[name := names[number % len(names)]]
            (path := Path(folder, format.file)).write_bytes(
                data := _damaged(format, Random(f"{options.seed} {number}"))
            )
            counts[name][outcome := _outcome(format, path)] += 1
            path.unlink()
            if outcome not in ("read", "refused") and counts[name][outcome] == 1:
                print(f"{name}, input {number}: {outcome}", flush=True)
                if options.keep:
                    options.keep.mkdir(exist_ok=True)
                    (options.keep / f"{number}{path.suffix}").write_bytes(data)
    failures = 0
    for name, count in counts.items():
        failures += (failed := count.total() - count["read"] - count["refused"])
        print(f"{name:10} {count['read']:7} read {count['refused']:7} refused {failed:5} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
