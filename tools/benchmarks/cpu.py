"""irtool's CPU backends beside the engines that Paddle's models are deployed on, with the same weights and threads."""

import os
import shutil
import sys
import tempfile
import tracemalloc
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

import irtool
from irtool.backends.numpy.walker import _with_last_uses
from irtool.ir.builtin import PARAMETER
from irtool.ir.rebuild import pin
from irtool.ir.types import Array
from irtool.translator.writers.weights import weight_chunks

from . import models
from .turns import fastest_calls

_ROUNDS = 12
_MOST_DIFFERENCE = 1e-3  # relative, in the L2 norm
_SIGMOID_ERROR = 1e-6  # absolute: the peers' fast sigmoids blur a map in which every probability is tiny
_PEERS = ("paddle", "openvino", "paddle2onnx")


def _compare(name: str, folder: Path, pythons: Mapping[str, str], threads: int) -> None:
    print(f"{name}, {threads} thread{'s' * (threads != 1)}:", flush=True)
    times = fastest_calls(pythons, folder, threads, rounds=_ROUNDS, peers=_PEERS)
    expected = np.load(folder / "numpy.npy")
    agreeing = {}
    for engine, seconds in times.items():
        result = np.load(folder / f"{engine}.npy")
        difference = np.linalg.norm(result - expected) / np.linalg.norm(expected)
        if difference <= _MOST_DIFFERENCE or np.abs(result - expected).max() <= _SIGMOID_ERROR:
            agreeing[engine] = seconds
        verdict = "" if engine in agreeing else ", which is WRONG"
        print(f"  {engine:12}{seconds * 1e3:8.1f} ms; differs from numpy by {difference:.0e}{verdict}")
    peers = [peer for peer in _PEERS if peer in agreeing]
    if "onnxruntime" not in agreeing or not peers:
        sys.exit("the results do not agree, so the times cannot be compared")
    fastest = min(peers, key=times.__getitem__)
    print(f"  onnxruntime takes {times['onnxruntime'] / times[fastest]:.2f} of the time of {fastest}", flush=True)


def _live_bytes(program: irtool.Program) -> int:
    """The most that the model's own tensors hold at once, if each is freed after its last use."""
    live = peak = sum(int(str(value.type.nbytes)) for value in program.body.arguments)
    for op, finished in _with_last_uses(program.body):
        if op.definition is not PARAMETER:
            peak = max(peak, live := live + sum(int(str(value.type.nbytes)) for value in op.results))
        live -= sum(int(str(value.type.nbytes)) for value in finished if not value.made_by(PARAMETER))
    return peak


def _numpy_memory(program: irtool.Program, feeds: Mapping[str, Array]) -> float:
    model = irtool.build(program)
    tracemalloc.start()
    model(feeds)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / _live_bytes(pin(program, {key: array.shape for key, array in feeds.items()}))


def _stage(model: Path, shape: Sequence[int] | None, folder: Path) -> None:
    """Put a model where every engine finds it. One without a shape is of the benchmarks' own, and has no weights."""
    program = irtool.load(model) if shape else models.load(model.stem)
    if shape:
        feeds = {name: np.random.default_rng(1).standard_normal(shape, "float32") for name in program.inputs}
    else:
        feeds = _svtr_inputs() if model.stem == "svtr" else models.inputs(model.stem, 1)
        print(
            f"{model.stem}: beyond the weights, numpy peaks at {_numpy_memory(program, feeds):.2f} of the live tensors"
        )
    shutil.copy(model, folder / "model.pdmodel")
    with (folder / "model.pdiparams").open("wb") as file:
        file.writelines(weight_chunks(program))
    np.savez(folder / "inputs.npz", allow_pickle=False, **feeds)


def _svtr_inputs() -> dict[str, Array]:
    """PaddleOCR reads its lines six at a time."""
    return {"image": np.random.default_rng(1).standard_normal((6, 3, 48, 320), "float32")}


def run(
    paddle2: str,
    peers: str,
    further: Sequence[Sequence[str]],
    only: Sequence[str] | None,
    threads: Sequence[int] | None,
) -> None:
    """`further` has the path of each further model, and the shape of its input as text."""
    pythons = dict.fromkeys(("onnxruntime", "numpy"), sys.executable)
    pythons |= dict(zip(_PEERS, map(os.path.abspath, (paddle2, peers, peers))))
    chosen: dict[str, tuple[Path, list[int] | None]] = {
        name: (models.PROGRAMS / f"{name}.pdmodel", None)
        for name in (*models.SHAPES, "svtr")
        if name in (only or [name])
    }
    chosen |= {path: (Path(path), [*map(int, shape.split(","))]) for path, shape in further}
    for name, (model, shape) in chosen.items():
        with tempfile.TemporaryDirectory() as folder:
            _stage(model, shape, Path(folder))
            for count in threads or sorted({1, os.cpu_count() or 1}):
                _compare(name, Path(folder), pythons, count)
