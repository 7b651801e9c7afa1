"""The NumPy backend beside Paddle 2.6.2's executor, at batch 1, with the same weights and threads."""

import os
import statistics
import subprocess
import sys
import tempfile
import timeit
import tracemalloc
from pathlib import Path

import numpy as np

import irtool
from irtool.backends.numpy.walker import _with_last_uses
from irtool.ir.builtin import PARAMETER
from irtool.ir.rebuild import pin

from . import models

_CALLS = 9
_PADDLE = f"""
import zlib, sys, timeit, numpy as np, paddle
paddle.enable_static()
model, folder = sys.argv[1:]
program = paddle.static.Program.parse_from_string(open(model, "rb").read())
block, feeds = program.global_block(), dict(np.load(f"{{folder}}/inputs.npz"))
fetches = [op.input("X")[0] for op in block.ops if op.type == "fetch"]
for name, array in np.load(f"{{folder}}/weights.npz").items():
    paddle.static.global_scope().var(name).get_tensor().set(array, paddle.CPUPlace())
executor = paddle.static.Executor(paddle.CPUPlace())
run = lambda: executor.run(program, feed=feeds, fetch_list=fetches)
np.save(f"{{folder}}/result.npy", run()[0])
print(min(timeit.repeat(run, number=1, repeat={_CALLS})))
"""


def _live_bytes(program: irtool.Program) -> int:
    """The most that the model's own tensors hold at once, if each is freed after its last use."""
    live = peak = sum(int(str(value.type.nbytes)) for value in program.body.arguments)
    for op, finished in _with_last_uses(program.body):
        if op.definition is not PARAMETER:
            peak = max(peak, live := live + sum(int(str(value.type.nbytes)) for value in op.results))
        live -= sum(int(str(value.type.nbytes)) for value in finished if not value.made_by(PARAMETER))
    return peak


def measure(name: str, folder: str) -> None:
    program, feeds = models.load(name), models.inputs(name, 1)
    weights = {key: program.weights[key] for key in program.weights}
    np.savez(f"{folder}/weights.npz", allow_pickle=False, **weights)
    np.savez(f"{folder}/inputs.npz", allow_pickle=False, **feeds)
    model = irtool.build(program)
    np.save(f"{folder}/own.npy", next(iter(model(feeds).values())))
    seconds = min(timeit.repeat(lambda: model(feeds), number=1, repeat=_CALLS))
    tracemalloc.start()
    model(feeds)
    _, peak = tracemalloc.get_traced_memory()
    print(seconds, peak / _live_bytes(pin(program, {key: array.shape for key, array in feeds.items()})))


def run(paddle2: str) -> None:
    for threads in sorted({1, os.cpu_count() or 1}):
        names = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "FLAGS_paddle_num_threads"
        environment, ratios = os.environ | dict.fromkeys(names, str(threads)), []

        def numbers(*command: str, environment: dict[str, str] = environment) -> list[float]:
            output = subprocess.check_output(
                command, cwd=Path(__file__).parent.parent, env=environment, stderr=subprocess.DEVNULL
            )
            return list(map(float, output.split()))

        for name in models.SHAPES:
            with tempfile.TemporaryDirectory() as folder:
                ours, memory = numbers(
                    sys.executable, "-c", f"from benchmarks.cpu import measure; measure({name!r}, {folder!r})"
                )
                (theirs,) = numbers(
                    os.path.abspath(paddle2), "-c", _PADDLE, str(models.PROGRAMS / f"{name}.pdmodel"), folder
                )
                actual, expected = np.load(f"{folder}/own.npy"), np.load(f"{folder}/result.npy")
            ratios.append(ours / theirs)
            print(
                f"{name}, {threads} threads: {ours * 1e3:.0f} ms against {theirs * 1e3:.0f} ({ratios[-1]:.2f}); "
                f"peak beyond the weights {memory:.2f} times the live activations; "
                f"results differ by {np.linalg.norm(actual - expected) / np.linalg.norm(expected):.0e}"
            )
        print(f"geometric mean, {threads} threads: {statistics.geometric_mean(ratios):.2f} times Paddle's time")
