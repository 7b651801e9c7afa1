"""Runs a training program step by step, and keeps its variables."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .._api import select_outputs
from ..backends.build import Backend
from ..backends.model import Model
from ..ir import IrtoolError, Program
from ..ir.names import SEED, gradient_of
from ..ir.rebuild import rebuild
from ..ir.types import Array
from ..passes.cleanup import eliminate_dead_code
from ..passes.gradients import aggregate_gradients
from ._startup import fitted, materialize, seed_array


class Trainer:
    """Each variable takes its value from `state`, or else from the program's weights, or else from `startup`.

    `fetch` names what a step returns; a gradient that the program lacks is built. By default the backend is Triton
    if a variable was placed on a GPU, and otherwise NumPy.
    """

    def __init__(
        self,
        program: Program,
        startup: Program | None = None,
        state: Mapping[str, Any] | None = None,
        *,
        fetch: Sequence[str] = (),
        seed: int | None = None,
        backend: str | None = None,
        precision: str = "fp32",
    ) -> None:
        self._program, self._fetch = rebuild(program), [fetch] if isinstance(fetch, str) else list(fetch)
        self._types = {name: value.type for name, value in (program.parameters | program.updates).items()}
        is_on_gpu = any(value.op and value.op["placement"].startswith("cuda") for value in program.parameters.values())
        self._backend = Backend(backend := backend or ("triton" if is_on_gpu else "numpy"), precision)
        self._models: dict[frozenset[str], Model] = {}
        weights, state = self._program.weights, dict(state or {})
        values = {name: weights[name] for name in weights if name not in state}
        values |= {SEED: seed_array(seed)} if seed is not None and SEED in self._types else {}
        values |= state
        if startup is not None:
            eliminate_dead_code(startup := rebuild(startup))  # what it only declares may be of no use to this program
            values = dict(materialize(startup, values, seed, backend))
        for name in program.parameters:
            if name not in values:
                raise IrtoolError(
                    f"nothing initialises the variable '{name}'; give it in the state or a startup program"
                )
        live = {name: fitted(name, values.pop(name), type) for name, type in self._types.items() if name in values}
        self._idle: dict[str, Array] = values
        for name, array in live.items():
            self._backend.store[name] = np.array(array) if name in state else array
            if name in state and name in weights.shared:
                weights.shared[name](array)
        self._changing = set(program.updates)

    def step(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """Run the program once. A step that fails changes nothing.

        Besides its inputs, `feeds` may give a variable a new value, and may give `v@GRAD` as the seed gradient of `v`.
        """
        store, weights = self._backend.store, self._program.weights
        assigned = {name: fitted(name, feeds[name], self._types[name]) for name in feeds if name in self._types}
        inputs = {name: array for name, array in feeds.items() if name not in assigned}
        model = self._model(frozenset(filter(None, map(gradient_of, inputs))))
        for name in weights.shared.keys() & self._types.keys():
            store[name] = weights.checked(name, self._types[name])
        before = {name: store[name] for name in assigned if name in store}
        try:
            for name, array in assigned.items():
                store[name] = np.array(array)
            results = model(inputs)
        except BaseException:
            for name, array in before.items():
                store[name] = array
            raise
        for name, array in {
            name: store[name] for name in weights.shared if name in self._changing | assigned.keys()
        }.items():
            weights.shared[name](array)
        return results

    def state(self) -> dict[str, Array]:
        """A copy of every variable. A trainer that is given it goes on exactly as this one would."""
        store, weights = self._backend.store, self._program.weights
        live = {name: weights[name] if name in weights.shared else store[name] for name in self._types if name in store}
        return {name: np.array(array) for name, array in (self._idle | live).items()}

    def _model(self, seeded: frozenset[str]) -> Model:
        if seeded not in self._models:
            program = rebuild(self._program)
            aggregate_gradients(program, supplied=sorted(seeded))
            if self._fetch:
                select_outputs(program, self._fetch)
            self._models[seeded] = self._backend.model(program)
        return self._models[seeded]
