"""Trains a small convolutional classifier on scikit-learn's handwritten digits. Usage: digits.py [numpy|triton]"""

import sys

import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import irtool
from irtool.ir import DType, pd
from irtool.training import Adam, Constant, Graph, Kaiming, Trainer, inference_program


def held_out_accuracy(backend: str = "numpy") -> float:
    digits = load_digits()
    images, labels = (digits.images[:, None] / 16).astype("float32"), digits.target[:, None].astype("int64")
    images, unseen, labels, truth = train_test_split(images, labels, test_size=0.25, random_state=0)

    with Graph() as graph, graph.lazy():
        x = pd.conv2d(graph.input("image", ["n", 1, 8, 8]), graph.parameter("filters", [16, 1, 3, 3], Kaiming()))
        x = pd.flatten(pd.pool2d(pd.relu(x), [2, 2], strides=[2, 2]), stop_axis=-1)
        logits = pd.matmul(x, graph.parameter("weight", [144, 10])) + graph.parameter("bias", [10], Constant())
        graph.output(digit=pd.argmax(logits, 1))
        _, losses = pd.cross_entropy_with_softmax(logits, graph.input("label", ["n", 1], DType.i64))
        graph.minimize(pd.mean(losses), Adam(0.01))

    trainer, rng = Trainer(graph.program, graph.startup, backend=backend), np.random.default_rng(0)
    for _ in range(20):
        for batch in np.array_split(rng.permutation(len(images)), 21):
            trainer.step({"image": images[batch], "label": labels[batch]})

    classifier = inference_program(graph.program, ["digit"], trainer.state())
    return float(np.mean(irtool.build(classifier, backend)({"image": unseen})["digit"] == truth[:, 0]))


if __name__ == "__main__":
    print(f"held-out accuracy: {held_out_accuracy(*sys.argv[1:]):.1%}")
