"""Chooses a backend and a device for a program."""

import ast
import functools
from collections.abc import Callable, Mapping
from pathlib import Path

import attrs

from ..ir.errors import IrtoolError
from ..ir.program import Program
from ..ir.rebuild import rebuild
from ..passes import run_passes
from .model import Model
from .numpy.executor import NumpyExecutor
from .numpy.roi_align import keep_roi_align_whole
from .runtime.cuda import find_gpu
from .runtime.device import Device
from .runtime.interpreter import Interpreter
from .runtime.memory import DeviceStore
from .triton.codegen import generate
from .triton.executor import TritonExecutor
from .triton.tuning import TuningGpu
from .walker import Store

_gpu = functools.cache(find_gpu)
_interpreter = functools.cache(Interpreter)


def default_device(autotune: bool = False) -> Device:
    if autotune:
        if not (gpu := _gpu(kind=TuningGpu)):
            raise IrtoolError("autotuning times kernels on a GPU, and found none")
        return gpu
    if gpu := _gpu():
        return gpu
    if not _interpreter().worker.is_alive:
        _interpreter.cache_clear()
    return _interpreter()


class Backend:
    """A backend chosen by name. The models that it makes share the variables in `store`."""

    def __init__(
        self, name: str, precision: str = "fp32", sources: Mapping[str, str] | None = None, autotune: bool = False
    ) -> None:
        self.model: Callable[[Program], Model]
        self.store: Store
        if name == "triton":
            self.store = store = DeviceStore(device := default_device(autotune))
            self.model = lambda program: triton_model(program, device, precision, sources, store)
        elif name != "numpy":
            raise IrtoolError(f"there is no backend '{name}'; choose numpy or triton")
        elif precision != "fp32" or sources is not None or autotune:
            raise IrtoolError("only the triton backend takes a precision, kernels or autotuning")
        else:
            self.store = {}
            self.model = lambda program: numpy_model(program, self.store)


def _bound_to(store: Store, program: Program) -> Program:
    """A copy that takes from the store what it changes and what is there already, so that none of that is folded."""
    program, changing = rebuild(program), program.updates
    for name, value in program.parameters.items():
        if name in changing and name not in store:
            store[name] = program.weights.checked(name, value.type)
        if name in store and name in program.weights:
            del program.weights[name]
    return program


def numpy_model(program: Program, store: Store | None = None, passes: str = "optimize") -> Model:
    program = _bound_to(store := {} if store is None else store, program)

    def prepare(program: Program) -> NumpyExecutor:
        keep_roi_align_whole(program)
        run_passes(program, passes, verify=False)
        return NumpyExecutor(program, store)

    return Model(program, prepare, "the CPU, with NumPy")


def triton_model(
    program: Program,
    device: Device,
    precision: str = "fp32",
    sources: Mapping[str, str] | None = None,
    store: DeviceStore | None = None,
) -> Model:
    """`sources` replace the generated kernels of the same names."""
    program = _bound_to(kept := store or DeviceStore(device), program)

    def prepare(program: Program) -> TritonExecutor:
        run_passes(program, "kernels", verify=False)
        calls = generate(program, precision)
        for op, call in calls.items():
            kernel = attrs.evolve(call.kernel, source=(sources or {}).get(call.kernel.name, call.kernel.source))
            calls[op] = attrs.evolve(call, kernel=kernel)
        return TritonExecutor(program, calls, device, kept)

    return Model(program, prepare, device.description)


def read_kernels(path: Path) -> dict[str, str]:
    """The source of each function in a file of kernels."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        functions = [node for node in ast.parse(text).body if isinstance(node, ast.FunctionDef)]
    except SyntaxError as error:
        raise IrtoolError(f"line {error.lineno}: {error.msg}", path) from None
    except ValueError:
        raise IrtoolError("this is not a file of kernels, which is UTF-8 text", path) from None
    return {node.name: f"@triton.jit\n{ast.get_source_segment(text, node)}\n" for node in functions}
