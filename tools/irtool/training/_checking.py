"""Finds, before a run takes its first step, the batches that it would fail on for their names, types or shapes."""

import functools
from collections.abc import Mapping

from ..backends.base import input_requirements
from ..backends.model import are_foreseen, checked_feeds
from ..ir import Op, Program
from ..ir.rebuild import bind_inputs, pin, rebuild
from ..ir.types import Array

_Shapes = tuple[tuple[str, tuple[int, ...]], ...]


class InputCheck:
    """Raises what a model of the program would, and computes nothing."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._fitting: set[_Shapes] = set()

    @functools.cached_property
    def _requirements(self) -> list[Op]:
        return input_requirements(rebuild(self._program, inline=True))

    def __call__(self, inputs: Mapping[str, Array]) -> None:
        shapes = {name: array.shape for name, array in checked_feeds(self._program, inputs).items()}
        symbols = bind_inputs(self._program, shapes)
        key = tuple(shapes.items())
        # The first batch's shapes need no look, since the first step tries them before there is anything to lose.
        if self._fitting and key not in self._fitting and not are_foreseen(symbols, self._requirements):
            pin(self._program, shapes)
        self._fitting.add(key)
