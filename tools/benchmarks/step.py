"""One step of fine-tuning a classifier on the NumPy backend, beside Paddle 2.6.2's `jit.load`.

A step is the forward pass, a cross-entropy loss on the first output, the backward pass and Momentum. Paddle is timed
without oneDNN, with it, and with it for the convolutions alone.
"""

import itertools
import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import irtool
from irtool.translator.files.schema import ProgramDesc
from irtool.translator.writers.weights import weight_chunks

from . import models
from .turns import fastest_calls

_ROUNDS = 6
_OWN_SHAPES = {"mobilenet_v2": (4, 3, 224, 224), "resnet50": (2, 3, 224, 224)}
_PEERS = ("paddle-plain", "paddle-onednn", "paddle-onednn-convs")
_MOST_DIFFERENCE = 0.02  # between two engines' losses, as a share of how far the first steps move the loss
_FLOAT, _BOOLEAN = 1, 6  # Paddle's numbers for these types of attribute


def _set_attribute(desc: Any, types: Sequence[bytes], name: bytes, value: bool | float) -> None:
    for op in (op for block in desc.blocks for op in block.ops if op.type in types):
        attribute = next((each for each in op.attrs if each.name == name), None) or op.attrs.add(name=name)
        if isinstance(value, bool):
            attribute.type, attribute.b = _BOOLEAN, value
        else:
            attribute.type, attribute.f = _FLOAT, value


def _stage(model: Path, program: irtool.Program, shape: Sequence[int], is_frozen: bool, folder: Path) -> None:
    """Put the model where every engine finds it. Dropout drops nothing, since each engine would draw its own masks."""
    desc = ProgramDesc.FromString(model.read_bytes())
    _set_attribute(desc, [b"dropout"], b"dropout_prob", 0.0)
    _set_attribute(desc, [b"batch_norm"], b"use_global_stats", is_frozen)
    (folder / "model.pdmodel").write_bytes(desc.SerializeToString())
    _set_attribute(desc, [b"conv2d", b"depthwise_conv2d"], b"use_mkldnn", True)
    (folder / "model_onednn.pdmodel").write_bytes(desc.SerializeToString())
    for name in "model", "model_onednn":
        with (folder / f"{name}.pdiparams").open("wb") as file:
            file.writelines(weight_chunks(program))
    rng = np.random.default_rng(1)
    (name,) = program.inputs
    feeds: dict[str, Any] = {name: rng.standard_normal(shape, "float32"), "labels": rng.integers(0, 2, (shape[0], 1))}
    np.savez(folder / "inputs.npz", **feeds)


def _compare(folder: Path, pythons: Mapping[str, str], threads: int) -> None:
    times = fastest_calls(pythons, folder, threads, rounds=_ROUNDS, peers=_PEERS)
    own = np.load(folder / "irtool.npy")
    agreeing = []
    for engine, seconds in times.items():
        losses = np.load(folder / f"{engine}.npy")
        agrees = np.abs(losses - own).max() <= _MOST_DIFFERENCE * np.ptp(own)
        if agrees and engine in _PEERS:
            agreeing.append(engine)
        listed = ", ".join(f"{loss:.5f}" for loss in losses)
        print(f"  {engine:20}{seconds * 1e3:8.1f} ms; first losses {listed}{'' if agrees else ', which DIFFER'}")
    if not agreeing:
        sys.exit("the losses do not agree, so the times cannot be compared")
    fastest = min(agreeing, key=times.__getitem__)
    print(f"  irtool takes {times['irtool'] / times[fastest]:.2f} of the time of {fastest}", flush=True)


def run(
    paddle2: str, further: Sequence[Sequence[str]], only: Sequence[str] | None, threads: Sequence[int] | None
) -> None:
    """`further` has the path of each further model, and the shape of its input as text."""
    pythons = {"irtool": sys.executable} | dict.fromkeys(_PEERS, os.path.abspath(paddle2))
    chosen: list[tuple[Path, irtool.Program, Sequence[int]]] = [
        (models.PROGRAMS / f"{name}.pdmodel", models.load(name), shape)
        for name, shape in _OWN_SHAPES.items()
        if name in (only or [name])
    ]
    chosen += [(Path(path), irtool.load(path), [*map(int, shape.split(","))]) for path, shape in further]
    for (model, program, shape), is_frozen in itertools.product(chosen, (False, True)):
        with tempfile.TemporaryDirectory() as folder:
            _stage(model, program, shape, is_frozen, Path(folder))
            for count in threads or sorted({1, os.cpu_count() or 1}):
                statistics = "frozen statistics" if is_frozen else "batch statistics"
                print(f"{model.stem} on {list(shape)}, {statistics}, {count} thread{'s' * (count != 1)}:", flush=True)
                _compare(Path(folder), pythons, count)
