"""Chooses a backend, and makes a model of a program on it."""

import importlib.util
import warnings
from pathlib import Path

from ..ir.errors import IrtoolError, IrtoolWarning
from ..ir.program import Program
from ..ir.rebuild import rebuild
from .base import Backend, Store
from .model import Model
from .triton.options import DEFAULTS, Options

_MOST_THREADS = 1024


def backend_named(
    name: str,
    options: Options = DEFAULTS,
    device: str = "auto",
    kernels: Path | None = None,
    autotune: bool = False,
    threads: int | None = None,
) -> Backend:
    if name not in ("numpy", "onnxruntime", "triton", "auto"):
        raise IrtoolError(f"there is no backend '{name}'; choose numpy, onnxruntime, triton or auto")
    if threads is not None and (type(threads) is not int or not 1 <= threads <= _MOST_THREADS):
        raise IrtoolError(f"the number of threads must be a whole number from 1 to {_MOST_THREADS}, not {threads!r}")
    if threads is not None and name in ("numpy", "triton"):
        raise IrtoolError("only the backends onnxruntime and auto take a number of threads")
    if name == "auto":
        name = "triton" if device != "auto" or _has_gpu() else fastest_on_cpu()
    if name == "triton":
        from .triton.backend import TritonBackend

        return TritonBackend.on(device, options, kernels, autotune)
    if options != DEFAULTS or device != "auto" or kernels is not None or autotune:
        raise IrtoolError("only the triton backend takes a precision, a device, kernels, autotuning or optimisations")
    if name == "onnxruntime":
        try:
            from .onnxruntime.backend import OnnxRuntimeBackend
        except ImportError as error:
            raise IrtoolError(f"this backend needs an extra: pip install 'irtool[onnx]' ({error})") from error
        return OnnxRuntimeBackend(threads)
    from .numpy.backend import NumpyBackend

    return NumpyBackend()


def _has_gpu() -> bool:
    from .runtime.choosing import open_gpu
    from .runtime.device import NoGpu, UnusableGpu

    try:
        gpu = open_gpu("auto")
        from .triton.backend import target_of
        from .triton.compiler import check_driver

        check_driver(gpu, target_of(gpu))
    except NoGpu:
        return False
    except UnusableGpu as error:
        warnings.warn(f"the GPU is not used: {error}", IrtoolWarning, stacklevel=2)
        return False
    return True


def fastest_on_cpu() -> str:
    """The name of the fastest CPU backend that is installed."""
    has_onnxruntime = all(map(importlib.util.find_spec, ("onnx", "onnxruntime")))
    return "onnxruntime" if has_onnxruntime else "numpy"


def build_model(program: Program, backend: Backend) -> Model:
    program = bound_to(backend.store, program)
    program.weights = program.weights.owned(program.parameters)  # it reads them again for an unforeseen shape
    model = Model(program, backend.preparer(), backend.description)
    model.device = backend.description  # which may now tell of this program
    return model


def bound_to(store: Store, program: Program) -> Program:
    """A copy that takes from the store what it changes and what is there already, so that none of that is folded."""
    program, changing = rebuild(program), program.updates
    for name, value in program.parameters.items():
        if name in changing and name not in store:
            store[name] = program.weights.checked(name, value.type).copy()
        if name in store and name in program.weights:
            del program.weights[name]
    return program
