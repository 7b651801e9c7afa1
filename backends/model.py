"""A program made ready to call: checks the feeds, and rebuilds for shapes that its symbolic form did not foresee."""

import functools
import re
import threading
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ..ir.core import Op
from ..ir.errors import IrtoolError
from ..ir.program import Program
from ..ir.rebuild import bind_inputs, pin, rebuild
from ..ir.types import Array
from .walker import UnmetRequirement, Walker, check_requirement, input_requirements

_PINNED_KEPT = 8
_LOD = re.compile(r"(\.lod)+$")


class Model:
    """Call it with a mapping from input names to arrays, and get one from output names to arrays.

    A program that writes parameters keeps their new values for its next call.
    `device` says where it runs. Make one with `irtool.build`.
    """

    def __init__(self, program: Program, prepare: Callable[[Program], Walker[Any]], device: str) -> None:
        self.device = device
        self._program = program
        self._general = prepare(rebuild(program))
        self._requirements = input_requirements(self._general.program)
        self._pinned = functools.lru_cache(_PINNED_KEPT)(lambda shapes: prepare(pin(program, dict(shapes))))
        self._lock = threading.Lock()

    def __call__(self, inputs: Mapping[str, Any]) -> dict[str, Array]:
        feeds = checked_feeds(self._program, inputs)
        shapes = {name: array.shape for name, array in feeds.items()}
        symbols = bind_inputs(self._program, shapes)
        with self._lock:
            try:
                check_sizes(self._requirements, symbols)
                results = self._general.run(list(feeds.values()), symbols)
            except UnmetRequirement:
                results = self._pinned(tuple(shapes.items())).run(list(feeds.values()), {})
        return dict(zip(self._program.output_names, results))


def check_sizes(requirements: list[Op], symbols: Mapping[str, int]) -> None:
    if 0 in symbols.values():
        raise UnmetRequirement("an input is empty")
    for op in requirements:
        check_requirement(op, symbols)


def checked_feeds(program: Program, inputs: Mapping[str, Any]) -> dict[str, Array]:
    """The feeds in the program's order."""
    wanted = program.inputs
    # Offsets that the program has no use for may be given all the same.
    if unknown := [name for name in inputs if name not in wanted and _LOD.sub("", name) not in wanted]:
        raise IrtoolError(f"the program has no input '{unknown[0]}'; its inputs are {', '.join(wanted) or 'none'}")
    if missing := [name for name in wanted if name not in inputs]:
        raise IrtoolError(f"no value was given for the input {', '.join(f'{n} ({wanted[n].type})' for n in missing)}")
    feeds = {}
    for name, value in wanted.items():
        array = np.asarray(inputs[name])
        if array.dtype.name != value.dtype.value:
            raise IrtoolError(f"the input '{name}' is {array.dtype}, but the program takes {value.dtype.value}")
        feeds[name] = np.asarray(array, value.dtype.value)  # in this machine's byte order
    for name, array in feeds.items():
        if (offsets := feeds.get(f"{name}.lod")) is not None and offsets.ndim == 1 and array.ndim:
            _check_offsets(name, offsets, len(array) - name.endswith(".lod"))
    return feeds


def _check_offsets(name: str, offsets: Array, count: int) -> None:
    if not len(offsets) or offsets[0] != 0 or offsets[-1] != count or (offsets[1:] < offsets[:-1]).any():
        raise IrtoolError(f"the offsets in '{name}.lod' must rise from 0 to {count}, but are {offsets}")
