"""Chooses a backend, and makes a model of a program on it."""

from pathlib import Path

from ..ir.errors import IrtoolError
from ..ir.program import Program
from ..ir.rebuild import rebuild
from .base import Backend, Store
from .model import Model
from .triton.options import DEFAULTS, Options


def backend_named(
    name: str, options: Options = DEFAULTS, device: str = "auto", kernels: Path | None = None, autotune: bool = False
) -> Backend:
    if name == "triton":
        from .triton.backend import TritonBackend

        return TritonBackend.on(device, options, kernels, autotune)
    if name != "numpy":
        raise IrtoolError(f"there is no backend '{name}'; choose numpy or triton")
    if options != DEFAULTS or device != "auto" or kernels is not None or autotune:
        raise IrtoolError("only the triton backend takes a precision, a device, kernels, autotuning or optimisations")
    from .numpy.backend import NumpyBackend

    return NumpyBackend()


def build_model(program: Program, backend: Backend) -> Model:
    program = bound_to(backend.store, program)
    program.weights = program.weights.owned(program.parameters)  # it reads them again for an unforeseen shape
    return Model(program, backend.preparer(), backend.description)


def bound_to(store: Store, program: Program) -> Program:
    """A copy that takes from the store what it changes and what is there already, so that none of that is folded."""
    program, changing = rebuild(program), program.updates
    for name, value in program.parameters.items():
        if name in changing and name not in store:
            store[name] = program.weights.checked(name, value.type).copy()
        if name in store and name in program.weights:
            del program.weights[name]
    return program
