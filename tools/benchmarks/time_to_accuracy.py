"""Times training to a fixed accuracy over a slow link, dense and with DGC, beside torch's DistributedDataParallel."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from irtool.backends.runtime.collectives import world

from .digits import BATCHES, Digits, make_trainer
from .slow_link import RANKS, run_ranks

_MEGABITS, _TARGET, _MOST_EPOCHS, _SEEDS = (1000, 100), 97.0, 60, range(5)
_PROBE_BYTES = 8 << 20


@attrs.frozen
class Run:
    seconds: float
    epochs: int
    last_step_seconds: float
    is_reached: bool


def _train(trainer: Any, digits: Digits, seed: int) -> Run:
    """The clock runs in the steps, the first of which compiles. It stands while the accuracy is measured."""
    rng, times, accuracy = np.random.default_rng(seed), list[float](), 0.0
    while accuracy < _TARGET and len(times) < _MOST_EPOCHS:
        world().torch.distributed.barrier()
        start = time.perf_counter()
        for feeds in digits.epoch(rng):
            trainer.step(feeds)
        times.append(time.perf_counter() - start)
        accuracy = min(world().gather_objects(digits.accuracy(trainer.state())))
    return Run(sum(times), len(times), times[-1] / BATCHES, accuracy >= _TARGET)


def _contestants() -> dict[str, Callable[[int], Any]]:
    """Each makes a trainer from a seed. All start from the same weights."""
    from .ddp import TorchTrainer

    dense = functools.partial(make_trainer, ranks=RANKS, compress=False)

    def in_torch(**settings: Any) -> Callable[[int], Any]:
        return lambda seed: TorchTrainer(dense(seed).state(), **settings)

    return {
        "irtool, dense": dense,
        "irtool, DGC": functools.partial(make_trainer, ranks=RANKS, compress=True),
        "torch, dense": in_torch(),
        "torch, float16": in_torch(as_half=True),
        "torch, PowerSGD of rank 1": in_torch(power_rank=1),
        "torch, PowerSGD of rank 2": in_torch(power_rank=2),
    }


def _measured_megabits() -> float:
    torch = world().torch
    probe = torch.zeros(_PROBE_BYTES, dtype=torch.uint8)
    torch.distributed.barrier()
    start = time.perf_counter()
    torch.distributed.broadcast(probe, 0)
    torch.distributed.barrier()
    return 8e-6 * _PROBE_BYTES / (time.perf_counter() - start)


def _summary(runs: list[Run]) -> str:
    seconds = sorted(run.seconds if run.is_reached else float("inf") for run in runs)
    step = statistics.median(run.last_step_seconds for run in runs)
    return (
        f"{statistics.median(seconds):.2f} s to {_TARGET:g}% ({seconds[0]:.2f} to {seconds[-1]:.2f}), "
        f"epochs {[run.epochs for run in runs]}, {1000 * step:.1f} ms a step in the last"
    )


def _compare() -> None:
    digits, contestants = Digits(), _contestants()
    lines = [f"a broadcast measures {_measured_megabits():.0f} Mbit/s"]
    runs: dict[str, list[Run]] = {name: [] for name in contestants}
    for seed in _SEEDS:  # in turn, so that a drift of the machine's speed touches all alike
        for name, make in contestants.items():
            runs[name].append(_train(make(seed), digits, seed))
    lines += [f"{name}: {_summary(runs[name])}" for name in runs]
    if world().rank == 0:
        print(*lines, sep="\n")


def run() -> None:
    for megabits in _MEGABITS:
        print(f"-- {megabits} Mbit/s", flush=True)
        run_ranks(__name__, megabits)


if __name__ == "__main__":
    _compare()
