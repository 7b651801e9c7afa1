"""Overrides the shapes that a Paddle file declares for its inputs.

This comes before translation, because a rule builds the sizes that it knows into the attributes of its ops.
"""

from collections.abc import Sequence

_UNKNOWN = -1


def overridden(declared: Sequence[int], given: Sequence[int | None]) -> tuple[int, ...]:
    """A size that is declared unknown stays so. Pinning it is a later step, which works on a program of any format."""
    if len(declared) != len(given):
        return tuple(_UNKNOWN if size is None else size for size in given)
    return tuple(_UNKNOWN if old < 0 or size is None else size for old, size in zip(declared, given))
