"""Gives the bundled classifier a new head, trains it to tell odd digits from even, exports it and checks the export."""

import tempfile
from pathlib import Path

import numpy as np
import onnxruntime
from sklearn.datasets import load_digits

import irtool
from irtool.ir import pd
from irtool.training import Adam, Graph, Trainer, inference_program

digits = load_digits()
images = np.kron(digits.images[:, None] / 8 - 1, np.ones((3, 3, 3))).astype("float32")  # 3 x 24 x 24
labels = digits.target[:, None].astype("int64") % 2

model = irtool.load(Path(__file__).parent.parent / "tests/fixtures/models/classifier")
with Graph(model, training=True) as graph:
    logits = pd.matmul(graph["flatten_0.tmp_0"], graph.parameter("head", [16, 2]))
    _, losses = pd.cross_entropy_with_softmax(logits, graph.input("label", [None, 1], "int64"))
    graph.output(scores=pd.softmax(logits))
    graph.minimize(pd.mean(losses), Adam(lambda step: 0.01 * 0.99**step))

trainer, rng = Trainer(graph.program, graph.startup), np.random.default_rng(0)
for batch in rng.integers(300, len(images), (150, 32)):  # the first 300 are held out
    trainer.step({"image": images[batch], "label": labels[batch]})

tuned = inference_program(graph.program, ["scores"], trainer.state())
with tempfile.TemporaryDirectory() as folder:
    irtool.save(tuned, Path(folder, "parity.onnx"))
    (scores,) = onnxruntime.InferenceSession(Path(folder, "parity.onnx")).run(None, {"image": images[:300]})

np.testing.assert_allclose(scores, irtool.build(tuned)({"image": images[:300]})["scores"], atol=1e-4)
accuracy = np.mean(scores.argmax(1) == labels[:300, 0])
print(f"held-out accuracy of the export: {accuracy:.1%}")
