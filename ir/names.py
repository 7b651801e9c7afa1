"""Variable names that have a meaning."""

import re
from collections.abc import Iterable

# The state of the random numbers: one int64, which a program that draws any advances at each run.
SEED = "@SEED@"
# A replica's share of the batch, by which it scales its gradients.
SHARE = "@SHARE@"
# The factor on the loss in float16 training, and the number of steps since a gradient last overflowed.
LOSS_SCALE, CLEAN_STEPS = "@LOSS_SCALE@", "@CLEAN_STEPS@"
# The number of steps taken, in a program whose rates follow a schedule.
STEP = "@STEP@"
# In the name of a variable in which a stage of Fleet's pipeline adds up the gradients of its micro-batches.
MERGED = "@MERGED"
_GRADIENT = "@GRAD"
# A later backward pass puts this before a name that is taken, or else numbers the name.
_LATER_PASS = "grad/"
_NUMBERED = re.compile(r"(?<=@GRAD)(_\d+)+$")


def gradient_name(name: str) -> str:
    return name + _GRADIENT


def gradient_of(name: str) -> str | None:
    """The variable or slot whose gradient `name` is, or is one term of. `None` for any other name."""
    variable, mark, rest = name.rpartition(_GRADIENT)
    return variable.removesuffix("@dy2static") if mark and rest[:1] in ("", "@", "_") else None


def unprefixed(name: str) -> list[str]:
    """`name`, and then the same with ever fewer of the prefixes that later backward passes gave it."""
    names = [name]
    while names[-1].startswith(_LATER_PASS):
        names.append(names[-1].removeprefix(_LATER_PASS))
    return names


def usual_name(gradient: str) -> str:
    """The name that a gradient would have if no earlier backward pass had taken it."""
    return _NUMBERED.sub("", unprefixed(gradient)[-1])


def stream_of(name: str) -> int:
    """The number of a variable's own stream of random numbers."""
    import hashlib

    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])


def divided_variable(name: str) -> tuple[str, int]:
    """The variable whose offsets have this name, and their level from the rows out: `x.lod.lod` gives `("x", 2)`."""
    depth = 0
    while name.endswith(".lod"):
        name, depth = name.removesuffix(".lod"), depth + 1
    return name, depth


def lod_levels_of(names: Iterable[str]) -> dict[str, int]:
    """How many levels of offsets these inputs give each variable that they give any."""
    levels = sorted(map(divided_variable, names))
    return {name: depth for name, depth in levels if depth}
