"""A program as a function of torch tensors, which autograd can differentiate to any order."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from ..backends.base import input_requirements
from ..backends.model import Shapes, are_foreseen, bind_feeds
from ..ir import IrtoolError, Program
from ..ir.rebuild import pin, types_of
from ..ir.types import FLOATS
from ..passes.training.pullback import Pullback, pullback
from ..passes.training.split import Split
from ._engine import Engine, Runner, Tensors

_PINNED_KEPT = 8
Names = tuple[str, ...]


class Function:
    """The program must have no variables. Its `constant` outputs have no gradients."""

    def __init__(self, program: Program, engine: Engine, constant: Sequence[str] = ()) -> None:
        self.program, self.engine = program, engine
        floats = (name for name, value in program.outputs.items() if value.dtype in FLOATS)
        self.differentiable = tuple(name for name in floats if name not in constant)
        self._general = functools.cache(lambda wrt: _Halves(self, program, wrt))
        self._pinned = functools.lru_cache(_PINNED_KEPT)(self._pinned_halves)

    def __call__(self, inputs: Tensors) -> dict[str, torch.Tensor]:
        tensors = {name: inputs[name] for name in self.program.inputs}
        wrt = tuple(name for name, tensor in tensors.items() if tensor.requires_grad)
        if not (torch.is_grad_enabled() and wrt and self.differentiable):
            return self._whole(tensors)
        shapes = {name: tuple(tensor.shape) for name, tensor in tensors.items()}
        halves = self._general(wrt)
        if not halves.fit(shapes):
            halves = self._pinned(wrt, tuple(shapes.items()))
        return dict(zip(self.program.output_names, _Node.apply(halves, *tensors.values())))

    @functools.cached_property
    def _whole(self) -> Runner:
        return self.engine.runner(self.program)

    def _pinned_halves(self, wrt: Names, shapes: tuple[tuple[str, Sequence[int]], ...]) -> _Halves:
        return _Halves(self, pin(self.program, dict(shapes)), wrt)


class _Halves:
    """The forward and the backward half of a function, for the gradients of the inputs in `wrt`."""

    def __init__(self, function: Function, program: Program, wrt: Names) -> None:
        self.function, self._program, self._wrt = function, program, wrt
        self._joint = _pullback_of_most(program, function.differentiable, wrt)
        function.engine.optimise(self._joint.program)
        split = Split(self._joint.program, list(self._joint.seeds.values()), list(self._joint.gradients.values()))
        forward = split.forward()
        self._types, self._requirements = types_of(program), input_requirements(forward)
        self.taken, self.forward = split.taken, function.engine.runner(forward)
        self._backward = functools.cache(lambda seeds: function.engine.runner(split.backward(seeds)))
        self._derivative = functools.cache(self._whole_derivative)

    def fit(self, shapes: Shapes) -> bool:
        return are_foreseen(bind_feeds(self._types, shapes), self._requirements)

    def gradients(self, saved: Tensors, seeds: Tensors) -> dict[str, torch.Tensor]:
        """By the names of the inputs. `seeds` are by the names of the outputs."""
        run: Runner
        # Gradients are enabled here under create_graph=True. For an output that has none, this says why.
        if torch.is_grad_enabled() or not seeds.keys() <= self._joint.seeds.keys():
            joint, run = self._derivative(tuple(seeds))
        else:
            joint, run = self._joint, self._backward(tuple(self._joint.seeds[name] for name in seeds))
        results = run({**saved, **{joint.seeds[name]: seed for name, seed in seeds.items()}})
        return {name: results[own] for name, own in joint.gradients.items() if own in results}

    def _whole_derivative(self, seeded: Names) -> tuple[Pullback, Function]:
        """The function from the inputs and the seeds to the gradients."""
        joint = pullback(self._program, seeded, self._wrt)
        joint.program.set_outputs({name: joint.program.outputs[name] for name in joint.gradients.values()})
        return joint, Function(joint.program, self.function.engine)


def _pullback_of_most(program: Program, outputs: Names, wrt: Names) -> Pullback:
    """An output without a gradient, such as the boxes from NMS, does no harm until a loss uses it."""

    def attempt(names: Sequence[str]) -> Pullback | None:
        try:
            return pullback(program, names, wrt)
        except IrtoolError:
            return None

    return attempt(outputs) or pullback(program, [name for name in outputs if attempt([name])], wrt)


class _Node(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(context: Any, halves: _Halves, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        program = halves.function.program
        inputs = dict(zip(program.inputs, tensors))
        results = halves.forward(inputs)
        # A higher derivative starts again from the inputs, so all of them are kept.
        saved = inputs | {name: results[name] for name in halves.taken if name not in inputs}
        context.halves, context.names = halves, tuple(saved)
        context.save_for_backward(*saved.values())
        context.set_materialize_grads(False)
        constant = set(program.output_names).difference(halves.function.differentiable)
        context.mark_non_differentiable(*(results[name] for name in constant))
        return tuple(results[name] for name in program.output_names)

    @staticmethod
    def backward(context: Any, *given: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        program = context.halves.function.program
        seeds = {name: seed for name, seed in zip(program.output_names, given) if seed is not None}
        gradients = context.halves.gradients(dict(zip(context.names, context.saved_tensors)), seeds)
        return None, *map(gradients.get, program.inputs)
