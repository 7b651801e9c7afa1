"""Trains on scikit-learn's digits with 4 ranks, dense and with DGC, and counts the bytes handed to collectives."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import attrs
import numpy as np

from irtool.backends.runtime.collectives import world

from .digits import BATCHES, THRESHOLD, WIDTHS, Digits, make_trainer

_RANKS, _EPOCHS, _SEEDS = 4, 60, (0, 1, 2)
_TOOLS = Path(__file__).parent.parent
_PLOT = _TOOLS.parent / "docs" / "dgc.svg"


@attrs.frozen
class Curve:
    accuracy: list[float]
    bytes_sent: list[int]


def _train(compress: bool, seed: int) -> Curve:
    digits, trainer = Digits(), make_trainer(seed, _RANKS, compress)
    rng, curve = np.random.default_rng(seed), Curve([], [])
    for _ in range(_EPOCHS):
        before = world().bytes_sent
        for feeds in digits.epoch(rng):
            trainer.step(feeds)
        curve.bytes_sent.append(world().bytes_sent - before)
        curve.accuracy.append(digits.accuracy(trainer.state()))
    return curve


def _report(dense: list[Curve], sparse: list[Curve]) -> None:
    from matplotlib import figure, rc_context

    for name, curves in ("dense", dense), ("DGC", sparse):
        finals = [curve.accuracy[-1] for curve in curves]
        print(f"{name}: held-out accuracy {np.mean(finals):.2f}% ({', '.join(f'{each:.2f}' for each in finals)})")
    full, cut = dense[0].bytes_sent, sparse[0].bytes_sent
    small = 4 * BATCHES * (sum(WIDTHS[1:]) + sum(a * b for a, b in itertools.pairwise(WIDTHS) if a * b < THRESHOLD))
    print(f"bytes a rank and step at 99.9%: {cut[-1] // BATCHES}, dense {full[-1] // BATCHES}")
    large = (full[-1] - small) / (cut[-1] - small)
    print(f"compressed tensors shrink {large:.0f}-fold, and all together {full[-1] / cut[-1]:.0f}-fold")
    print(f"over the run, warm-up included: {sum(full) / sum(cut):.1f}-fold")
    plot = figure.Figure((6.4, 3), layout="constrained")
    axes = plot.subplots()
    for name, curves in ("dense", dense), ("DGC, 99.9% from epoch 5", sparse):
        axes.plot(range(1, _EPOCHS + 1), np.mean([curve.accuracy for curve in curves], 0), label=name)
    axes.set(xlabel="epoch", ylabel="held-out accuracy (%)", ylim=(85, 100))
    axes.legend(loc="lower right")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "irtool"}):
        plot.savefig(_PLOT, metadata={"Date": None})


def run() -> None:
    launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([*launcher, f"--nproc-per-node={_RANKS}", "-m", __name__], cwd=_TOOLS, env=environment, check=True)


if __name__ == "__main__":
    results = [[_train(compress, seed) for seed in _SEEDS] for compress in (False, True)]
    if world().rank == 0:
        _report(*results)
