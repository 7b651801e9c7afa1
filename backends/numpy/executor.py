"""Runs primitives one at a time."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...ir import prim
from ...ir.builtin import FUSION, PARAMETER
from ...ir.core import Block, Op, Value
from ...ir.errors import IrtoolError
from ...ir.opdef import Family, as_tuple
from ...ir.program import Program
from ...ir.types import Array
from ..arrivals import arrivals
from ..base import Store, check_requirement, input_requirements
from ..lifetimes import Lifetimes
from ..runtime.collectives import Collective, Transfer, world
from ..runtime.dlpack import on_host
from .claims import CLAIMS
from .fast_paths import FAST_PATHS
from .reference import KERNELS, evaluate
from .rows import put_row_in_place
from .walker import Walker

_COPYING = (Family.CONTRACTION, Family.REDUCE, Family.WINDOW)


class NumpyExecutor(Walker):
    def __init__(self, program: Program, store: Store | None = None) -> None:
        super().__init__(program)
        self._store: Store = {} if store is None else store
        fixed = {name: value.type for name, value in program.parameters.items() if name not in self._store}
        self._requirements = input_requirements(program)
        self._locks: dict[int, threading.Lock] = {}  # by process, since a fork may copy one that is held
        self._overwritten = _overwritable(program.body)
        self._in_place = _rows_put_in_place(program)
        self._arrivals = arrivals(program.body)
        self._transfers: dict[Op, Transfer] = {}
        self._weights = {name: program.weights.checked(name, type) for name, type in fixed.items()}

    def turn(self, stream: int | None) -> threading.Lock:
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def adopt(self, given: Any, is_read_on_host: bool) -> Array:
        return on_host(given)

    def run(self, feeds: Sequence[Array], symbols: Mapping[str, int], on_device: bool = False) -> list[Array]:
        for op in self._requirements:
            check_requirement(op, symbols)
        self.symbols = dict(symbols)
        try:
            results = self.handed_over(self.walk(feeds))
        finally:
            self._transfers.clear()  # those of a failed run would keep their connections open
        for name, array in self.updates.items():
            is_own = array.flags.owndata and not any(array is feed for feed in feeds)
            self._store[name] = array if is_own else np.array(array, order="C")
        self.updates = {}
        return results

    def handed_over(self, results: Sequence[Array]) -> list[Array]:
        """A result may be a view of an input or a weight, and the caller is free to write to it."""
        return [np.array(result, order="C") for result in results]

    def execute(self, op: Op, arguments: dict[str, Any]) -> Sequence[Array]:
        if op.definition is PARAMETER:
            return [(self._weights if op["name"] in self._weights else self._store)[op["name"]]]
        if op.definition.family is Family.COLLECTIVE:
            return self._start_collective(op, arguments)
        if op.definition is FUSION:
            return self.run_block(op.regions[0], arguments["inputs"])
        kernel = CLAIMS.implementations.get(op.definition) or FAST_PATHS.get(op.definition)
        if op in self._in_place:
            kernel = put_row_in_place
        if op in self._overwritten:
            kernel = functools.partial(KERNELS[op.definition], out=arguments[self._overwritten[op]])
        return evaluate(op.definition, arguments, [result.dtype for result in op.results], kernel)

    def _start_collective(self, op: Op, arguments: dict[str, Any]) -> Sequence[Array]:
        if op.definition is prim.receive:
            arrays: Sequence[Array] = [np.empty(arguments["shape"], op.result.dtype.value)]
        else:
            arrays = as_tuple(arguments[op.definition.parameters[0]])
        results, self._transfers[op] = world().start_on_host(Collective.of(op), arrays)
        return results

    def prepare_for(self, op: Op) -> None:
        for collective in self._arrivals.get(op, ()):
            try:
                self._transfers.pop(collective).wait()
            except IrtoolError as error:
                raise error.at(collective.where) from error.__cause__


def _rows_put_in_place(program: Program) -> set[Op]:
    lifetimes = Lifetimes(program)
    return {op for op in program.body.walk() if op.definition is prim.put_row and lifetimes.is_sole_use(op["x"], op)}


def _overwritable(block: Block) -> dict[Op, str]:
    """The ufuncs that can write over an operand, and its name: one that is new, viewed by nothing, and now dead."""

    def copies(op: Op | None) -> bool:
        is_ufunc = op is not None and isinstance(KERNELS.get(op.definition), np.ufunc)
        return op is not None and op.block is block and (is_ufunc or op.definition.family in _COPYING)

    position, found = {op: at for at, op in enumerate(block)}, {}
    for op in block:
        for name, x in op.arguments.items() if isinstance(KERNELS.get(op.definition), np.ufunc) else ():
            is_fitting = isinstance(x, Value) and x.type == op.result.type and copies(x.op)
            if is_fitting and all(copies(user) and position[user] <= position[op] for user in x.users):
                found[op] = name
    return found
