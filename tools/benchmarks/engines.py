"""Serves one engine to the benchmarks `cpu` and `step`. Its environment need not have irtool.

Usage: engines.py ENGINE PDMODEL PDIPARAMS FOLDER THREADS. It reads FOLDER/inputs.npz, and writes FOLDER/ENGINE.npy.
Then for each line on standard input it makes that many calls, and answers with the seconds of the fastest.
"""

from __future__ import annotations

import os
import sys
import timeit
import zlib  # noqa: F401 (loaded after Paddle, it binds to Paddle's own copy of the library and crashes)
from collections.abc import Callable
from typing import Any

import numpy as np

Call = Callable[[], Any]  # gives the first output, or the loss of a training step, as an array
Feeds = dict[str, Any]
_RATE = 1e-3
_FIRST_STEPS = 3


def _irtool(backend: str) -> Callable[..., Call]:
    def load(model: str, weights: str, feeds: Feeds, threads: int) -> Call:
        import irtool

        options: dict[str, Any] = {"threads": threads} if backend == "onnxruntime" else {}
        built = irtool.build(irtool.load(model, params=weights), backend, **options)
        return lambda: next(iter(built(feeds).values()))

    return load


def _paddle(model: str, weights: str, feeds: Feeds, threads: int) -> Call:
    from paddle import inference

    config = inference.Config(model, weights)
    config.disable_glog_info()
    config.enable_mkldnn()
    config.enable_memory_optim()
    config.set_cpu_math_library_num_threads(threads)
    predictor = inference.create_predictor(config)
    output = predictor.get_output_handle(predictor.get_output_names()[0])

    def call() -> Any:
        for name, array in feeds.items():
            predictor.get_input_handle(name).copy_from_cpu(array)
        predictor.run()
        return output.copy_to_cpu()

    return call


def _openvino(model: str, weights: str, feeds: Feeds, threads: int) -> Call:
    """Compiled for the one shape at hand. Left to itself it would compute in bfloat16 where the processor has that."""
    import openvino

    core = openvino.Core()
    network = core.read_model(model)
    network.reshape({name: array.shape for name, array in feeds.items()})
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    request = core.compile_model(network, "CPU", settings | {"ENABLE_CPU_PINNING": False}).create_infer_request()
    return lambda: request.infer(feeds, share_inputs=True, share_outputs=True)[0]


def _paddle2onnx(model: str, weights: str, feeds: Feeds, threads: int) -> Call:
    """With the one shape at hand written into the model, so that ONNX Runtime folds its sizes."""
    import onnx
    import onnxruntime
    import paddle2onnx

    converted = onnx.load_from_string(paddle2onnx.export(model, weights, opset_version=17, verbose=False))
    for given in converted.graph.input:
        for axis, size in zip(given.type.tensor_type.shape.dim, feeds[given.name].shape):
            axis.dim_value = size
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(converted.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, feeds)[0]


def _irtool_step(model: str, weights: str, feeds: Feeds, threads: int) -> Call:
    import irtool
    from irtool.ir import DType, pd
    from irtool.training import Graph, Momentum, Trainer

    shapes = {name: (None, *array.shape[1:]) for name, array in feeds.items() if name != "labels"}
    with Graph(irtool.load(model, params=weights, shapes=shapes), training=True) as graph:
        logits = next(iter(graph.program.outputs.values()))
        _, losses = pd.cross_entropy_with_softmax(logits, graph.input("labels", ["batch", 1], DType.i64))
        graph.output(loss=pd.mean(losses))
    graph.minimize(graph["loss"], Momentum(_RATE))
    trainer = Trainer(graph.program, graph.startup, fetch=["loss"])
    return lambda: trainer.step(feeds)["loss"]


def _paddle_step(onednn: str) -> Callable[..., Call]:
    """oneDNN takes "all" the ops that it can, "none", or only the "convolutions"."""

    def load(model: str, weights: str, feeds: Feeds, threads: int) -> Call:
        import paddle

        paddle.base.core.set_num_threads(threads)
        paddle.set_flags({"FLAGS_use_mkldnn": onednn == "all"})
        layer = paddle.jit.load(model.removesuffix(".pdmodel") + ("_onednn" if onednn == "convolutions" else ""))
        layer.train()
        optimizer = paddle.optimizer.Momentum(_RATE, parameters=layer.parameters())
        image, labels = map(paddle.to_tensor, feeds.values())

        def step() -> Any:
            logits = layer(image)
            logits.stop_gradient = False  # without this, Paddle silently skips the backward pass of some models
            loss = paddle.nn.functional.cross_entropy(logits, labels)
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
            return loss.numpy()

        return step

    return load


STEPS = {
    "irtool": _irtool_step,
    "paddle-plain": _paddle_step("none"),
    "paddle-onednn": _paddle_step("all"),
    "paddle-onednn-convs": _paddle_step("convolutions"),
}
ENGINES = {
    "onnxruntime": _irtool("onnxruntime"),
    "numpy": _irtool("numpy"),
    "paddle": _paddle,
    "openvino": _openvino,
    "paddle2onnx": _paddle2onnx,
}


def main(engine: str, model: str, weights: str, folder: str, threads: str) -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # some engines log to standard output
    call = (ENGINES | STEPS)[engine](model, weights, dict(np.load(f"{folder}/inputs.npz")), int(threads))
    np.save(f"{folder}/{engine}.npy", [call() for _ in range(_FIRST_STEPS)] if engine in STEPS else call())
    for line in sys.stdin:
        print(min(timeit.repeat(call, number=1, repeat=int(line))), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
