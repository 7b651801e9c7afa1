"""Names the ops of a model that a kernel computes."""

import re

from ...ir.builtin import FUSION
from ...ir.core import Location, Op
from ...ir.opdef import Family
from ...ir.program import Program

_WITHOUT_WORK = (Family.VIEW, Family.SOURCE)
_PLAIN_NAME = re.compile(r"\w[\w.@/-]*", re.ASCII)


def layers_of(op: Op) -> tuple[str, ...]:
    """An op that only moves data counts only if its kernel does nothing else."""
    ops = list(op.regions[0]) if op.definition is FUSION else [op]
    located = [(each.location, each.definition.family) for each in ops if each.location is not None]
    working = [location for location, family in located if family not in _WITHOUT_WORK]
    return tuple(map(_label, dict.fromkeys(working or (location for location, _ in located))))


def _label(location: Location) -> str:
    """It goes into generated source, so a name that is not plain gives way to the op's number."""
    name = name_of(location)
    return f"{location.type} {name if _PLAIN_NAME.fullmatch(name) else number_of(location)}"


def name_of(location: Location) -> str:
    """What `keep_fp32` takes for this op alone. Where an op also writes statistics or a mask, they come first."""
    return location.variables[-1] if location.variables else number_of(location)


def number_of(location: Location) -> str:
    return f"{location.block}:{location.index}" if location.block else str(location.index)


def locate_ops(program: Program) -> None:
    """Give a location, which passes hand on, to each op of the main block that was built in Python and has none."""
    for index, op in enumerate(program.body):
        if op.location is None:
            variables = tuple(result.name for result in op.results if result.name)
            op.location = Location(0, index, op.name.partition(".")[2], variables)
