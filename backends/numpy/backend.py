"""The NumPy backend."""

from collections.abc import Callable

from ...ir.program import Program
from ...ir.types import Array
from ...passes.manager import passes_of, run_passes
from ..base import Runner
from .claims import CLAIMS
from .executor import NumpyExecutor
from .tuning import tune


class NumpyBackend:
    description = "the CPU, with NumPy"
    transport = "gloo"

    def __init__(self, passes: str | None = None) -> None:
        """`passes` take the place of the backend's own."""
        self.store: dict[str, Array] = {}
        self._passes = passes_of(passes or "optimize", {"decompose": CLAIMS.decompose})
        if passes is None:
            self._passes.append(tune)

    def preparer(self) -> Callable[[Program], Runner]:
        return self._prepare

    def _prepare(self, program: Program) -> Runner:
        run_passes(program, self._passes, verify=False)
        return NumpyExecutor(program, self.store)
