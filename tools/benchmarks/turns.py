"""Times engines that each have a process. They take turns, so that the noise of a busy machine falls on all alike."""

import contextlib
import math
import os
import signal
import subprocess
import sys
from collections.abc import Container, Mapping
from pathlib import Path

import numpy as np

_TURN_SECONDS = 0.2
_THREAD_VARIABLES = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"


class _Engine:
    """It is stopped between its turns, since the threads of some engines keep spinning after a call."""

    def __init__(self, name: str, python: str, folder: Path, threads: int) -> None:
        self.name, self._log = name, folder / f"{name}.log"
        files = folder / "model.pdmodel", folder / "model.pdiparams", folder
        command: list[str | Path] = [python, "-P", Path(__file__).with_name("engines.py"), name, *files, str(threads)]
        environment = os.environ | dict.fromkeys(_THREAD_VARIABLES, str(threads))
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, env=environment, bufsize=0
            )

    def seconds(self, calls: int) -> float | None:
        """The time of the fastest call, or `None` if the engine cannot run the model."""
        assert self._process.stdin is not None and self._process.stdout is not None
        self._process.send_signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(f"{calls}\n".encode())
        answer = self._process.stdout.readline()
        self._process.send_signal(signal.SIGSTOP)
        return float(answer) if answer else None

    @property
    def last_words(self) -> str:
        return self._log.read_text().strip().rpartition("\n")[2]

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


def fastest_calls(
    pythons: Mapping[str, str], folder: Path, threads: int, *, rounds: int, peers: Container[str]
) -> dict[str, float]:
    """The seconds of each engine's fastest call, on the files in `folder`. Only a peer may fail."""
    with contextlib.ExitStack() as stack:
        engines, calls = [], {}
        for name, python in pythons.items():
            engine = stack.enter_context(contextlib.closing(_Engine(name, python, folder, threads)))
            if seconds := engine.seconds(1):
                engines.append(engine)
                calls[name] = math.ceil(_TURN_SECONDS / seconds)
            elif name in peers:
                print(f"  {name} cannot run it: {engine.last_words}")
            else:
                sys.exit(f"the {name} backend failed: {engine.last_words}")
        times = [[engine.seconds(calls[engine.name]) or np.nan for engine in engines] for _ in range(rounds)]
    return dict(zip((engine.name for engine in engines), np.min(times, axis=0)))
