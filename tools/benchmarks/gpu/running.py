"""Takes each measurement in a process of its own, which can be stopped and shares no state with the next.

Compiling takes far longer than timing, so several may compile at once. While one is timed, the rest are paused.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import attrs

from .measurement import Measurement, Outcome, Status

_LONGEST_CAUSE = 200
_SECONDS_TO_DRAIN = 0.3  # for the work that paused processes have already given to the GPU and to their compilers
Process = subprocess.Popen[str]


class Runner:
    """Any thread may take a measurement. All end by `deadline`, and what they print is added to `log`."""

    def __init__(self, deadline: float, log: Path) -> None:
        self._deadline, self._log = deadline, log
        self._processes: set[Process] = set()
        self._turn = threading.Lock()

    @property
    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0)

    def take(self, measurement: Measurement) -> Outcome:
        start = time.monotonic()
        with tempfile.TemporaryFile("w+", errors="replace") as output:
            with self._started(measurement, output) as process:
                rounds = self._rounds_of(process)
            output.seek(0)
            printed = output.read()
        with self._log.open("a") as file:
            file.write(f"==== {measurement}\n{printed}")
        taken = time.monotonic() - start
        if rounds:
            return Outcome(Status.FINISHED, taken, json.loads(rounds))
        if not self.seconds_left:
            return Outcome(Status.TIMED_OUT, taken)
        return Outcome(Status.FAILED, taken, cause=_cause(printed, process.returncode))

    def stop(self) -> None:
        self._deadline = 0
        for process in list(self._processes):
            _signal(process, signal.SIGKILL)

    @contextlib.contextmanager
    def _started(self, measurement: Measurement, output: IO[str]) -> Iterator[Process]:
        command = [sys.executable, "-P", "-m", f"{__package__}.timing", json.dumps(attrs.asdict(measurement))]
        with self._turn:
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=output, text=True, process_group=0
            )
            self._processes.add(process)
        with process:
            try:
                yield process
            finally:
                self._processes.remove(process)
                _signal(process, signal.SIGKILL)

    def _rounds_of(self, process: Process) -> str:
        """The process says when it is ready, is told when to go, and answers with its rounds."""
        if not self._line_from(process):
            return ""
        with self._alone(process):
            print(file=process.stdin, flush=True)
            return self._line_from(process)

    def _line_from(self, process: Process) -> str:
        """It is empty if the process has ended, or the time has run out."""
        assert process.stdout
        has_spoken, _, _ = select.select([process.stdout], [], [], self.seconds_left)
        line = process.stdout.readline() if has_spoken else ""
        if not line:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(self.seconds_left)
        return line

    @contextlib.contextmanager
    def _alone(self, process: Process) -> Iterator[None]:
        with self._turn:
            others = self._processes - {process}
            for other in others:
                _signal(other, signal.SIGSTOP)
            try:
                time.sleep(_SECONDS_TO_DRAIN if others else 0)
                yield
            finally:
                for other in others:
                    _signal(other, signal.SIGCONT)


def _signal(process: Process, number: signal.Signals) -> None:
    """It goes to torch's compilers too, which are in the same group."""
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)


def _cause(printed: str, status: int) -> str:
    """The line that names the last exception, which torch follows with advice, or else the last line."""
    _, traceback, rest = printed.rpartition("Traceback (most recent call last):")
    lines = [line for line in rest.splitlines() if line[:1].strip()]
    if status < 0 or not lines:
        return f"exit status {status}"
    return lines[0 if traceback else -1][:_LONGEST_CAUSE]
