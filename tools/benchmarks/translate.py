"""Translating ResNet-50, beside Paddle 3.3.1: as whole processes, and from bytes to verified IR in one process."""

import compileall
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from .models import PROGRAMS

_MODEL = str(PROGRAMS / "resnet50.pdmodel")
_ROUNDS = 15  # the two take turns, so that a machine whose speed drifts slows both
_PADDLE = """
import sys, timeit, paddle
data = open(sys.argv[1], "rb").read()
translate = lambda: paddle.pir.translate_to_pir(paddle.base.core.ProgramDesc(data))
"""
_IRTOOL = """
import pathlib, sys, timeit
from irtool.ir import verify
from irtool.translator.legacy.load import load_legacy
data = (path := pathlib.Path(sys.argv[1])).read_bytes()
translate = lambda: verify(load_legacy(path, data, None))
"""
_TIMED = "times = timeit.repeat(translate, number=1, repeat=21); print(times[0], sorted(times)[10])"


def run(paddle3: str) -> None:
    for folder in "ir", "translator", "passes", "backends", "tools/irtool":
        compileall.compile_dir(PROGRAMS.parents[2] / folder, quiet=1)  # as installing does, and did for Paddle
    commands = (
        [str(Path(sys.executable).with_name("irtool")), "translate", _MODEL],
        [paddle3, "-c", f"{_PADDLE}print(translate())", _MODEL],
    )
    rounds = [[_seconds(command) for command in commands] for _ in range(_ROUNDS)]
    ours, theirs = np.median(rounds, axis=0)
    print(f"whole process: {ours:.3f} s, Paddle 3.3.1 {theirs:.3f} s: {theirs / ours:.1f} times faster")
    scripts = (sys.executable, _IRTOOL), (paddle3, _PADDLE)
    timings = [[_timings(*script) for script in scripts] for _ in range(_ROUNDS)]
    for label, (a, b) in zip(("first", "later"), np.median(timings, axis=0).T):
        print(f"in process, {label} call: {a * 1e3:.1f} ms, Paddle 3.3.1 {b * 1e3:.1f} ms: {a / b:.1f} times as long")


def _timings(python: str, script: str) -> list[float]:
    output = subprocess.check_output([python, "-c", script + _TIMED, _MODEL], stderr=subprocess.DEVNULL)
    return list(map(float, output.split()))


def _seconds(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    return time.perf_counter() - start
