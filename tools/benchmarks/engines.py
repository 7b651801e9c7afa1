"""Serves one engine to the `cpu` benchmark. It runs in that engine's environment, which need not have irtool.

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

Call = Callable[[], Any]  # from arrays to the first output, as an array
Feeds = dict[str, Any]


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
    call = ENGINES[engine](model, weights, dict(np.load(f"{folder}/inputs.npz")), int(threads))
    np.save(f"{folder}/{engine}.npy", call())
    for line in sys.stdin:
        print(min(timeit.repeat(call, number=1, repeat=int(line))), file=answers)


if __name__ == "__main__":
    main(*sys.argv[1:])
