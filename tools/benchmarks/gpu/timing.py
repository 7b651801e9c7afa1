"""Times irtool or its peer, by one method. As a program it takes a measurement in JSON, and a file for its rounds."""

import itertools
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from .measurement import IRTOOL, Measurement
from .workloads import WORKLOADS, Feeds


class Contender(Protocol):
    def place(self, feeds: Feeds) -> Any:
        """The inputs of one call, on the device."""

    def call(self, inputs: Any) -> Any:
        """It may return before the work is done."""

    def wait(self) -> None: ...

    def is_finite(self, results: Any) -> bool: ...


def contender_of(measurement: Measurement) -> Contender:
    """Each side imports only what it needs."""
    if measurement.contender == IRTOOL:
        from .with_irtool import Irtool

        return Irtool(measurement)
    from .with_torch import Torch

    return Torch(measurement)


def time_rounds(measurement: Measurement) -> Sequence[float]:
    """The milliseconds of a call in each round. The calls of a round follow each other without a wait."""
    warming, rounds, calls = (1, 2, 3) if measurement.is_small else (2, 7, 30)
    contender = contender_of(measurement)
    feeds = WORKLOADS[measurement.workload].feeds((warming + rounds) * calls + 1, measurement.is_small)
    inputs = itertools.cycle([contender.place(each) for each in feeds])
    times = []
    for _ in range(warming + rounds):
        contender.wait()
        start = time.perf_counter()
        for _ in range(calls):
            contender.call(next(inputs))
        contender.wait()
        times.append((time.perf_counter() - start) / calls * 1e3)
    if not contender.is_finite(contender.call(next(inputs))):
        sys.exit("its results are not finite")
    return times[warming:]


if __name__ == "__main__":
    _, described, path = sys.argv
    Path(path).write_text(json.dumps(time_rounds(Measurement(**json.loads(described)))))
