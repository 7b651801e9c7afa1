"""The methods of one layer, as `paddle.jit.save` stores them: PREFIX.pdmodel, PREFIX.METHOD.pdmodel and so on.

With `combine_params`, one file has the weights of them all, in the order of their names, and an X.meta lies beside that
X.pdiparams. Paddle 3 also puts in it the weights that no method reads, and stores their names nowhere.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from .suffixes import in_any_case


def is_marked_as_shared(weights: Path) -> bool:
    return os.path.isfile(weights.with_suffix(".meta"))


def shared_places(model: Path) -> list[Path]:
    """Where the weights of a method are if it has no file of its own."""
    places = [model.with_name(f"{prefix}.pdiparams") for prefix in _prefixes(model)[1:]]
    return [in_any_case(place) for place in places if is_marked_as_shared(place)]


def families(model: Path) -> Iterator[list[Path]]:
    """The programs that may be the other methods. A prefix may itself have dots, so each reading is given in turn."""
    others = [path for path in sorted(model.parent.iterdir()) if path.suffix == model.suffix and path != model]
    for prefix in _prefixes(model):
        yield [path for path in others if f"{path.stem}.".startswith(f"{prefix}.") and path.is_file()]


def _prefixes(model: Path) -> list[str]:
    parts = model.stem.split(".")
    return [".".join(parts[:count]) for count in range(len(parts), 0, -1)]


def certain_places(names: Sequence[str], count: int, fits: Callable[[str, int], bool]) -> dict[str, int]:
    """The names are in order among `count` nameless tensors. This gives the place of each that can have only one."""
    earliest = _first_fits(names, iter(range(count)), fits)
    latest = _first_fits(names[::-1], reversed(range(count)), fits)
    return {name: place for name, place in earliest.items() if latest[name] == place}


def _first_fits(names: Sequence[str], places: Iterator[int], fits: Callable[[str, int], bool]) -> dict[str, int]:
    """Nothing, unless every name finds a place."""
    found = {}
    for name in names:
        for place in places:
            if fits(name, place):
                found[name] = place
                break
    return found if len(found) == len(names) else {}
