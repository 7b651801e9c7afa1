"""Chooses the backend that a `Config` asks for."""

import os
import sys

from .._exec import CPU_BACKEND_VARIABLE
from ..backends.base import Backend
from ..backends.build import backend_named, fastest_on_cpu
from ..backends.runtime.choosing import open_gpu
from ..backends.runtime.device import NoDriver
from ..backends.triton.options import Options
from ..ir import IrtoolError, Program
from ._config import Settings
from ._enums import PrecisionType

_HALVES = {PrecisionType.Half: "fp16", PrecisionType.Bfloat16: "bf16"}


def backend_for(settings: Settings, program: Program) -> Backend:
    if settings.use_gpu:
        device = f"cuda:{settings.gpu}"
        try:
            open_gpu(device)
        except NoDriver as error:
            # Paddle's CPU build goes on too, and applications that ask for a GPU by default rely on that.
            _warn(f"the Config asks for a GPU, but irtool {error}, so the model runs on the CPU")
        else:
            return backend_named("triton", _gpu_options(settings, program), device)
    return _cpu_backend(settings.threads)


def _gpu_options(settings: Settings, program: Program) -> Options:
    """TensorRT's Int8 is not a half precision. A quantised model then runs as its file says, in float32."""
    half = _HALVES.get(settings.tensorrt_precision) or _HALVES.get(settings.gpu_precision)
    if half is None:
        return Options()
    types = {op.location.type for op in program.body.walk() if op.location}
    kept = [type for type in types if type.removeprefix("pd_op.") in settings.float32_ops - {"feed", "fetch"}]
    return Options(half, keep_fp32=sorted(kept))


def _cpu_backend(threads: int | None) -> Backend:
    name = os.environ.get(CPU_BACKEND_VARIABLE) or fastest_on_cpu()
    if name == "onnxruntime":
        return backend_named(name, threads=threads or 1)  # as in Paddle, whose users run a process for each core
    if name != "numpy":
        raise IrtoolError(f"{CPU_BACKEND_VARIABLE} must be numpy or onnxruntime, not '{name}'")
    if threads is not None:
        _warn("the Config's thread count needs ONNX Runtime; NumPy takes its own from OMP_NUM_THREADS")
    return backend_named(name)


def _warn(message: str) -> None:
    """Not by `warnings`, which PaddleOCR and others silence as they are imported."""
    print(f"irtool: warning: {message}", file=sys.stderr)
