"""Chooses a backend and a device for a program."""

import ast
import functools
from collections.abc import Mapping
from pathlib import Path

import attrs

from ..ir.errors import IrtoolError
from ..ir.program import Program
from ..passes import run_passes
from .model import Model
from .numpy.executor import NumpyExecutor
from .numpy.roi_align import keep_roi_align_whole
from .triton.codegen import generate
from .triton.cuda import find_gpu
from .triton.device import Device
from .triton.executor import TritonExecutor
from .triton.interpreter import Interpreter

_gpu = functools.cache(find_gpu)
_interpreter = functools.cache(Interpreter)


def default_device() -> Device:
    if gpu := _gpu():
        return gpu
    if not _interpreter().worker.is_alive:
        _interpreter.cache_clear()
    return _interpreter()


def numpy_model(program: Program) -> Model:
    def prepare(program: Program) -> NumpyExecutor:
        keep_roi_align_whole(program)
        run_passes(program, "optimize", verify=False)
        return NumpyExecutor(program)

    return Model(program, prepare, "the CPU, with NumPy")


def triton_model(
    program: Program, device: Device, precision: str = "fp32", sources: Mapping[str, str] | None = None
) -> Model:
    """`sources` replace the generated kernels of the same names."""

    def prepare(program: Program) -> TritonExecutor:
        run_passes(program, "kernels", verify=False)
        calls = generate(program, precision)
        for op, call in calls.items():
            kernel = attrs.evolve(call.kernel, source=(sources or {}).get(call.kernel.name, call.kernel.source))
            calls[op] = attrs.evolve(call, kernel=kernel)
        return TritonExecutor(program, calls, device)

    return Model(program, prepare, device.description)


def read_kernels(path: Path) -> dict[str, str]:
    """The source of each function in a file of kernels."""
    text = path.read_text(encoding="utf-8-sig")
    try:
        functions = [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)]
    except SyntaxError as error:
        raise IrtoolError(f"line {error.lineno}: {error.msg}", path) from None
    return {node.name: f"@triton.jit\n{ast.get_source_segment(text, node)}\n" for node in functions}
