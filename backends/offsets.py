"""Checks the offsets that a call gives for its sequences."""

from collections.abc import Callable, Collection, Iterable

from ..ir.core import Value
from ..ir.errors import IrtoolError
from ..ir.internal_ops import without_lod
from ..ir.names import divided_variable
from ..ir.program import Program
from ..ir.types import Array


def check_offsets(name: str, offsets: Array, count: int) -> None:
    if not len(offsets) or offsets[0] != 0 or offsets[-1] != count or (offsets[1:] < offsets[:-1]).any():
        raise IrtoolError(f"the offsets in '{name}.lod' must rise from 0 to {count}, but are {offsets}")


def check_unused_offsets(unused: Iterable[str], inputs: Collection[str], undivided: Callable[[], set[str]]) -> None:
    """Offsets that the program does not take may be given, unless Paddle would use them."""
    for key in unused:
        name, depth = divided_variable(key)
        if f"{name}.lod" in inputs or name in undivided():
            raise IrtoolError(
                f"the program was translated without '{key}', which it does not declare, but Paddle would use those "
                f"offsets; load the original model with lod_levels={{{name!r}: {depth}}}, or give that to `irtool run`"
            )


def undivided_inputs(program: Program) -> set[str]:
    """The inputs whose offsets, had they any, would be handed on to an op that was translated for having none."""
    pending = [op.result for op in program.body.walk() if op.definition is without_lod]
    reached: set[Value] = set()
    while pending:
        value = pending.pop()
        if value not in reached and value.rank:
            reached.add(value)
            main = value.op.operands[:1] if value.op else ()
            pending += [x for x in main if x.shape[:1] == value.shape[:1]]
    return {name for name, value in program.inputs.items() if value in reached}
