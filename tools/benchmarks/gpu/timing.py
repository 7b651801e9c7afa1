"""Times irtool or its peer, by one method. As a program it takes a measurement in JSON, and talks to a `Runner`."""

import itertools
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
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


def time_rounds(measurement: Measurement, await_turn: Callable[[], None]) -> Sequence[float]:
    """The milliseconds of a call in each round. The calls of a round follow each other without a wait."""
    warming, rounds, calls = (1, 2, 3) if measurement.is_small else (2, 7, 30)
    contender = contender_of(measurement)
    feeds = WORKLOADS[measurement.workload].feeds((warming + rounds) * calls + 1, measurement.is_small)
    inputs = itertools.cycle([contender.place(each) for each in feeds])

    def one_round() -> float:
        contender.wait()
        start = time.perf_counter()
        for _ in range(calls):
            contender.call(next(inputs))
        contender.wait()
        return (time.perf_counter() - start) / calls * 1e3

    one_round()  # in which it compiles
    await_turn()
    times = [one_round() for _ in range(warming - 1 + rounds)]
    if not contender.is_finite(contender.call(next(inputs))):
        sys.exit("its results are not finite")
    return times[-rounds:]


def main() -> None:
    to_runner = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what a library prints is for the log

    def await_turn() -> None:
        print("ready", file=to_runner)
        input()

    rounds = time_rounds(Measurement(**json.loads(sys.argv[1])), await_turn)
    print(json.dumps(rounds), file=to_runner)


if __name__ == "__main__":
    main()
