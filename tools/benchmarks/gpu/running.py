"""Takes each measurement in a process of its own, which can be stopped and shares no state with the next."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import attrs

from .measurement import Measurement, Outcome, Status

_LONGEST_CAUSE = 200


def take(measurement: Measurement, seconds: float, log: Path) -> Outcome:
    """It ends within `seconds`. What the process prints is added to `log`."""
    start = time.monotonic()
    with tempfile.TemporaryDirectory() as folder:
        result, output = Path(folder, "rounds.json"), Path(folder, "output.txt")
        command = [sys.executable, "-P", "-m", f"{__package__}.timing", json.dumps(attrs.asdict(measurement))]
        status = _run([*command, str(result)], seconds, output)
        rounds = result.read_text() if result.exists() else ""
        printed = output.read_text(errors="replace")
    with log.open("a") as file:
        file.write(f"==== {measurement}\n{printed}")
    taken = time.monotonic() - start
    if rounds:
        return Outcome(Status.FINISHED, taken, json.loads(rounds))
    if status is None:
        return Outcome(Status.TIMED_OUT, taken)
    return Outcome(Status.FAILED, taken, cause=_cause(printed, status))


def _run(command: list[str], seconds: float, output: Path) -> int | None:
    """The exit status, or None if the time ran out."""
    with output.open("w") as file:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, process_group=0)
    try:
        return process.wait(seconds)
    except subprocess.TimeoutExpired:
        return None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)  # its compilers too, which would slow the next measurement
        process.wait()


def _cause(printed: str, status: int) -> str:
    """The line that names the last exception, which torch follows with advice, or else the last line."""
    _, traceback, rest = printed.rpartition("Traceback (most recent call last):")
    lines = [line for line in rest.splitlines() if line[:1].strip()]
    if status < 0 or not lines:
        return f"exit status {status}"
    return lines[0 if traceback else -1][:_LONGEST_CAUSE]
