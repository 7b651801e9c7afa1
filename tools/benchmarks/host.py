"""The host's share of a call on a GPU, and of starting a compiled folder. No GPU can make either shorter than this.

It runs under the simulator with GPUSIM_IDLE=1, a GPU that takes no time, and measures the CPU time of the process.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

import irtool

from . import models

_TOOLS = Path(__file__).parent.parent
_WARMING = 3
# The shape of the input at each call.
_CALLS: list[tuple[str, str, list[tuple[int, ...]]]] = [
    ("detector", "a new size", [(1, 3, 32 * side, 160) for side in range(16, 3, -1)]),
    ("bert_base", "a new size", [(batch, 128) for batch in range(13, 0, -1)]),
    ("box_detector", "the same size", [(1, 3, 320, 320)] * 13),
    ("recogniser", "the same size", [(2, 3, 32, 320)] * 13),
    ("recogniser", "a new size", [(2, 3, 32, 32 * width) for width in range(22, 9, -1)]),
]


def run() -> None:
    run_simulated(__name__, GPUSIM_IDLE="1", OPENBLAS_NUM_THREADS="1")


def run_simulated(module: str, **environment: str) -> None:
    command = [f"{_TOOLS}/gpusim/gpusim", sys.executable, f"{_TOOLS}/source_tree.py", "-m", module]
    subprocess.run([sys.executable, *command], env=os.environ | environment, check=True)


def _milliseconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return (time.process_time() - start) * 1e3


def calls() -> None:
    for name, kind, shapes in _CALLS:
        program = models.load(name)
        model, ((key, value),) = irtool.build(program, "triton"), program.inputs.items()
        if "gpusim" not in model.device:
            sys.exit(f"this is for the simulated GPU, and ran on {model.device}")
        times = [_milliseconds(model, {key: np.ones(shape, value.dtype.value)}) for shape in shapes]
        print(f"{name}, {kind} at each call: {statistics.median(times[_WARMING:]):.2f} ms", flush=True)


def start() -> None:
    with tempfile.TemporaryDirectory() as folder:
        irtool.compile(models.load("resnet50"), folder)
        reading = min(_milliseconds(lambda: dict(np.load(Path(folder, "weights.npz")))) for _ in range(5))
        loading = min(_milliseconds(irtool.load_compiled, folder) for _ in range(5))
    print(f"resnet50, compiled: loads in {loading:.0f} ms, and NumPy reads its weights in {reading:.0f} ms")


if __name__ == "__main__":
    calls()
    start()
