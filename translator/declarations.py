"""Overrides what a Paddle file declares of its inputs.

This comes before translation, because a rule builds the sizes that it knows into the attributes of its ops.
"""

from collections.abc import Mapping, Sequence

import attrs

from ..ir.rebuild import OpenShapes

_UNKNOWN = -1


@attrs.frozen
class Feeding:
    """How a model will be fed: with more levels of offsets, in several micro-batches, or with other fixed sizes.

    If only the variables in `exported` are wanted of a training program, what follows them need not be translated.
    """

    lod_levels: Mapping[str, int] = attrs.field(factory=dict)
    micro_batches: int = 1
    shapes: OpenShapes = attrs.field(factory=dict)
    exported: Sequence[str] = ()


AS_DECLARED = Feeding()


def overridden(declared: Sequence[int], given: Sequence[int | None]) -> tuple[int, ...]:
    """A size that is declared unknown stays so. Pinning it is a later step, which works on a program of any format."""
    if len(declared) != len(given):
        return tuple(_UNKNOWN if size is None else size for size in given)
    return tuple(_UNKNOWN if old < 0 or size is None else size for old, size in zip(declared, given))
