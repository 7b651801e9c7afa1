"""Runs primitives one at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...ir.builtin import FUSION, PARAMETER
from ...ir.core import Op, Value
from ...ir.program import Program
from ...ir.reference import evaluate
from ...ir.types import Array
from ..walker import Walker
from .fast_paths import FAST_PATHS


class NumpyExecutor(Walker[Array]):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        parameters = (op for op in program.body.walk() if op.definition is PARAMETER)
        self._weights = {op: program.weights.checked(op["name"], op.result.type) for op in parameters}

    def run(self, feeds: Sequence[Array], symbols: Mapping[str, int]) -> list[Array]:
        self.symbols = dict(symbols)
        # A result may be a view of an input or a weight, and the caller is free to write to it.
        return [np.array(result, order="C") for result in self.walk(feeds)]

    def execute(self, op: Op, arguments: dict[str, Any]) -> Sequence[Array]:
        if op.definition is PARAMETER:
            return [self._weights[op]]
        if op.definition is FUSION:
            return self.run_block(op.regions[0], arguments["inputs"])
        return evaluate(
            op.definition, arguments, [result.dtype for result in op.results], FAST_PATHS.get(op.definition)
        )

    def to_host(self, tensor: Array) -> Array:
        return tensor

    def empty(self, like: Value) -> Array:
        return np.empty(tuple(map(self.size, like.shape)), like.dtype.value)

    def row(self, tensor: Array, index: int) -> Array:
        return tensor[index, ...]

    def set_row(self, tensor: Array, index: int, row: Array) -> None:
        tensor[index] = row
