"""Lets a higher layer supply ops and passes on demand, without a lower one importing it."""

from collections.abc import Callable

# Each is told the name of an op or a pass that is not defined, and may define it.
on_unknown_name: list[Callable[[str], object]] = []
# Each is called once the pass manager exists, to register the passes of a backend.
on_passes_ready: list[Callable[[], None]] = []


def ask_for(name: str) -> None:
    for hook in on_unknown_name:
        hook(name)
