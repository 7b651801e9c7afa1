"""What a legacy variable can hold."""

from typing import TypeAlias

import attrs

from ..ir.core import Value


@attrs.frozen(eq=False)
class LodTensor:
    """A tensor whose rows may be divided into sequences.

    Each of `levels` is an i64 vector of offsets from 0. The last divides the rows, and each other divides the next.
    """

    data: Value
    levels: tuple[Value, ...] = ()


@attrs.frozen
class Unset:
    """No value. `reason` completes "the variable 'x' ..."."""

    reason: str = "is read before anything writes it"


Content: TypeAlias = LodTensor | Unset


def lod_names(name: str, count: int) -> list[str]:
    """The inputs or outputs that hold a variable's offsets, from the outermost level to `NAME.lod`."""
    return [name + ".lod" * depth for depth in range(count, 0, -1)]
