"""Records small models as Paddle 3 saves them, with their outputs. Run it with `make fixtures-paddle3`.

Each version of the format has one file, with the keys `NAME|program`, `NAME|weights`, `NAME|in|X` and `NAME|out|X`.
"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import paddle
from paddle import nn
from paddle.static import InputSpec

FIXTURES = Path(__file__).resolve().parent.parent / "tests" / "fixtures" / "paddle3"


def segmenter() -> Any:
    return nn.Sequential(
        nn.Conv2D(3, 4, 3, stride=2, padding=1), nn.BatchNorm2D(4), nn.Hardswish(), nn.MaxPool2D(2),
        nn.Conv2D(4, 4, 3, padding=1, groups=4), nn.GroupNorm(2, 4), nn.LeakyReLU(0.1), nn.Upsample(scale_factor=2),
        nn.Pad2D(1, value=0.5), nn.Conv2DTranspose(4, 2, 2, stride=2), nn.Upsample(scale_factor=0.7, mode="bilinear"),
        nn.Softplus(2), nn.Dropout(0.3),
    )  # fmt: skip


def encoder() -> Any:
    return nn.Sequential(nn.TransformerEncoderLayer(8, 2, 16, activation="gelu"), nn.LSTM(8, 4, direction="bidirect"))


def loop(x: Any) -> Any:
    steps = paddle.zeros([], "int64")
    while x.abs().sum() < 500:
        x = x * 2 if x.sum() > 0 else x * -3
        steps += 1
    return x, steps


def appending(x: Any) -> Any:
    rows = []
    for row in range(paddle.shape(x)[0]):
        rows.append(x[row] * 2)
    return paddle.stack(rows), paddle.concat(rows), rows[-1]


def indexing(x: Any) -> Any:
    left, right = paddle.split(x, 2, axis=1)
    y = paddle.einsum("ab,cb->ac", left, right)
    y[0] = 1.5
    best, places = paddle.topk(x, 2)
    limits = paddle.to_tensor([0.0, float("inf"), -float("inf"), 1.0])
    count = paddle.arange(paddle.shape(x)[0], dtype="float32")
    return y, best, places, paddle.minimum(x, limits), x[:, ::-1], x[-1], x[x > 0], count, x.unbind(1)[2], x.prod()


def changed(x: Any) -> Any:
    """Paddle 3.3 computes these unlike Paddle 2.6."""
    halves = paddle.floor(x * 4) / 2
    backwards = paddle.strided_slice(x, [1], [3], [-4], [-1]), paddle.strided_slice(x, [1], [9], [-9], [-2])
    line = paddle.arange(90, dtype="float32").reshape([1, 1, 1, 90]) + x[:2, :1].reshape([1, 1, 2, 1])
    resized = (nn.functional.interpolate(line, scale_factor=factor) for factor in (0.7, 1.1))
    return paddle.round(halves), x * 1e-9 == 0, *backwards, *resized


def on_edges(x: Any) -> Any:
    """So it does these, at zeros, thresholds and halves."""
    halves = paddle.floor(x * 2) / 2
    row = paddle.arange(1, 6, dtype="float32").reshape([1, 1, 1, 5])
    across = paddle.to_tensor([-1.25, -0.75, -0.25, 0.25, 1.25]).reshape([1, 1, 5, 1]) + x[0, 0] * 0
    flat = nn.functional.grid_sample(row, paddle.concat([across, across * 0], -1), "nearest")
    deep = nn.functional.grid_sample(row[None], paddle.concat([across, across * 0, across * 0], -1)[None], "nearest")
    lone = nn.functional.interpolate(x[None], [1], mode="linear", data_format="NCW")
    whole = paddle.cast(halves, "int64").reshape([3, 4]) - 1
    mean = paddle.put_along_axis(whole, paddle.zeros([1, 4], "int64"), whole[1:2], 0, "mean", broadcast=False)
    negated = halves * paddle.full_like(x, -1)  # with a zero that is negative
    return paddle.digamma(halves), paddle.digamma(negated), nn.functional.hardshrink(halves), flat, deep, lone, mean


def record(name: str, model: Callable[..., Any], declared: list[int], shape: list[int]) -> dict[str, Any]:
    x = np.random.default_rng(0).standard_normal(shape).astype("float32")
    if isinstance(model, nn.Layer):
        model.eval()
    with tempfile.TemporaryDirectory() as folder:
        prefix = Path(folder) / "model"
        paddle.jit.save(paddle.jit.to_static(model, [InputSpec(declared, name="x")], full_graph=True), str(prefix))
        results = paddle.utils.flatten(paddle.jit.load(str(prefix))(paddle.to_tensor(x)))
        files = {"program": prefix.with_suffix(".json"), "weights": prefix.with_suffix(".pdiparams")}
        stored = {kind: np.fromfile(path, "uint8") for kind, path in files.items() if path.exists()}
    stored |= {"in|x": x} | {f"out|fetch_name_{place}": result.numpy() for place, result in enumerate(results)}
    return {f"{name}|{key}": array for key, array in stored.items()}


def main() -> None:
    paddle.seed(0)
    arrays = record("segmenter", segmenter(), [-1, 3, -1, -1], [2, 3, 12, 16])
    arrays |= record("encoder", encoder(), [-1, -1, 8], [2, 5, 8])
    version = json.loads(arrays["encoder|program"].tobytes())["base_code"]["version"]
    for function in [loop, appending, indexing] + [changed, on_edges] * (version >= 4):
        arrays |= record(function.__name__, function, [-1, 4], [3, 4])
    FIXTURES.mkdir(exist_ok=True)
    np.savez_compressed(FIXTURES / f"version{version}.npz", **arrays)


if __name__ == "__main__":
    main()
