"""Trains on scikit-learn's digits with 4 ranks, dense and with DGC, and counts the bytes handed to collectives."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import attrs
import numpy as np

from irtool.backends.runtime.collectives import world
from irtool.ir import DType, pd
from irtool.passes import run_passes
from irtool.training import Constant, Graph, Kaiming, Momentum, Trainer

_RANKS, _WIDTHS, _EPOCHS, _BATCHES, _SEEDS = 4, (64, 512, 512, 10), 60, 21, (0, 1, 2)
_WARM_UP_EPOCHS, _THRESHOLD = 5, 16384
_RAMP = "0.75 0.9375 0.984375 0.996 0.999"  # the paper's
_TOOLS = Path(__file__).parent.parent
_PLOT = _TOOLS.parent / "docs" / "dgc.svg"


@attrs.frozen
class Curve:
    accuracy: list[float]
    bytes_sent: list[int]


def _train(compress: bool, seed: int) -> Curve:
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    images, labels = load_digits(return_X_y=True)
    images, unseen, labels, truth = train_test_split((images / 16).astype("float32"), labels, random_state=0)
    with Graph(seed=seed) as graph, graph.lazy():
        x = graph.input("image", ["n", 64])
        for layer, shape in enumerate(itertools.pairwise(_WIDTHS)):
            x = pd.matmul(pd.relu(x) if layer else x, graph.parameter(f"w{layer}", shape, Kaiming()))
            x += graph.parameter(f"b{layer}", shape[1:], Constant())
        _, losses = pd.cross_entropy_with_softmax(x, graph.input("label", ["n"], DType.i64))
        graph.minimize(pd.mean(losses), Momentum(0.02))
    if compress:
        ramp = f"sparsity={_RAMP},rampup_step={_WARM_UP_EPOCHS * _BATCHES}"
        run_passes(graph.program, f"momentum-to-dgc{{ranks={_RANKS},threshold={_THRESHOLD},{ramp}}}")
    trainer, rng, curve = Trainer(graph.program, graph.startup), np.random.default_rng(seed), Curve([], [])
    for _ in range(_EPOCHS):
        before = world().bytes_sent
        for batch in np.array_split(rng.permutation(len(images)), _BATCHES):
            trainer.step({"image": images[batch], "label": labels[batch]})
        curve.bytes_sent.append(world().bytes_sent - before)
        state, scores = trainer.state(), unseen
        for layer in range(len(_WIDTHS) - 1):
            scores = np.maximum(scores, 0) @ state[f"w{layer}"] + state[f"b{layer}"]
        curve.accuracy.append(100 * float(np.mean(scores.argmax(1) == truth)))
    return curve


def _report(dense: list[Curve], sparse: list[Curve]) -> None:
    from matplotlib import figure, rc_context

    for name, curves in ("dense", dense), ("DGC", sparse):
        finals = [curve.accuracy[-1] for curve in curves]
        print(f"{name}: held-out accuracy {np.mean(finals):.2f}% ({', '.join(f'{each:.2f}' for each in finals)})")
    full, cut = dense[0].bytes_sent, sparse[0].bytes_sent
    small = 4 * _BATCHES * (sum(_WIDTHS[1:]) + sum(a * b for a, b in itertools.pairwise(_WIDTHS) if a * b < _THRESHOLD))
    print(f"bytes a rank and step at 99.9%: {cut[-1] // _BATCHES}, dense {full[-1] // _BATCHES}")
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
