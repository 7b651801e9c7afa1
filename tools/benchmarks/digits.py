"""The task of the benchmarks of training on many ranks: a 64-512-512-10 network on scikit-learn's digits."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from irtool.ir import DType, pd
from irtool.ir.types import Array
from irtool.passes import run_passes
from irtool.training import Constant, Graph, Kaiming, Momentum, Trainer

WIDTHS, BATCHES, LEARNING_RATE, MOMENTUM = (64, 512, 512, 10), 21, 0.02, 0.9
LAYERS = range(len(WIDTHS) - 1)
THRESHOLD = 16384  # a smaller tensor stays dense
_WARM_UP_EPOCHS = 5
_RAMP = "0.75 0.9375 0.984375 0.996 0.999"  # the paper's


class Digits:
    def __init__(self) -> None:
        from sklearn.datasets import load_digits
        from sklearn.model_selection import train_test_split

        images, labels = load_digits(return_X_y=True)
        split = train_test_split((images / 16).astype("float32"), labels, random_state=0)
        self._images, self._unseen, self._labels, self._truth = split

    def epoch(self, rng: np.random.Generator) -> Iterator[dict[str, Array]]:
        for rows in np.array_split(rng.permutation(len(self._images)), BATCHES):
            yield {"image": self._images[rows], "label": self._labels[rows]}

    def accuracy(self, state: Mapping[str, Array]) -> float:
        """On the held-out images, in percent."""
        scores = self._unseen
        for layer in LAYERS:
            scores = np.maximum(scores, 0) @ state[f"w{layer}"] + state[f"b{layer}"]
        return 100 * float(np.mean(scores.argmax(1) == self._truth))


def make_trainer(seed: int, ranks: int, compress: bool) -> Trainer:
    with Graph(seed=seed) as graph, graph.lazy():
        x = graph.input("image", ["n", WIDTHS[0]])
        for layer, shape in enumerate(itertools.pairwise(WIDTHS)):
            x = pd.matmul(pd.relu(x) if layer else x, graph.parameter(f"w{layer}", shape, Kaiming()))
            x += graph.parameter(f"b{layer}", shape[1:], Constant())
        _, losses = pd.cross_entropy_with_softmax(x, graph.input("label", ["n"], DType.i64))
        graph.minimize(pd.mean(losses), Momentum(LEARNING_RATE, MOMENTUM))
    if compress:
        ramp = f"sparsity={_RAMP},rampup_step={_WARM_UP_EPOCHS * BATCHES}"
        run_passes(graph.program, f"momentum-to-dgc{{ranks={ranks},threshold={THRESHOLD},{ramp}}}")
    return Trainer(graph.program, graph.startup)
