"""Says when given values do not match a program's variables, so that a run never starts afresh in silence."""

import warnings
from collections.abc import Collection, Iterable

from ..backends.ranks.layouts import without_rank
from ..ir import IrtoolError, Program
from ..ir.errors import IrtoolWarning
from ..ir.names import CLEAN_STEPS, LOSS_SCALE, SEED

_SHOWN = 3
_OWN = (SEED, LOSS_SCALE, CLEAN_STEPS)  # irtool adds these to a program, so they say nothing of which program it is


def variables_of(*programs: Program | None) -> list[str]:
    """All but irtool's own, which Paddle's files do not have."""
    names = (name for program in programs if program for name in program.parameters | program.updates)
    return [name for name in dict.fromkeys(names) if name not in _OWN]


def strangers(given: Iterable[str], variables: Collection[str], where: object = None) -> list[str]:
    """The given names that are no variables. It is an error if all are."""
    names, known = [name for name in given if name not in _OWN], set(variables)
    unknown = [name for name in names if without_rank(name) not in known]
    if unknown and len(unknown) == len(names):
        raise IrtoolError(
            f"the state matches no variable: it has {listed(unknown)}, and the program has {listed(list(variables))}",
            where,
        )
    return unknown


def listed(names: list[str]) -> str:
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return (", ".join(f"'{name}'" for name in names[:_SHOWN]) or "none") + more


def warn_of_misnaming(given: Collection[str], variables: list[str], wanted: Iterable[str]) -> None:
    """A caller may give only some values, or too many. Both at once looks like a slip in the names."""
    unknown = strangers(given, variables)
    lacking = [name for name in wanted if name not in given and name not in _OWN]
    if unknown and lacking:
        message = f"the state has {listed(unknown)}, which the program lacks, and no value for {listed(lacking)}"
        warnings.warn(message, IrtoolWarning, stacklevel=3)
