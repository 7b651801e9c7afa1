"""What a legacy variable can hold."""

from typing import TypeAlias

import attrs

from ...ir import pd
from ...ir.core import Value
from ...ir.errors import IrtoolError
from .stacks import Stack


@attrs.frozen(eq=False)
class LodTensor:
    """A tensor whose rows may be divided into sequences.

    Each of `levels` is an i64 vector of offsets from 0. The last divides the rows, and each other divides the next.
    """

    data: Value
    levels: tuple[Value, ...] = ()


@attrs.frozen(eq=False)
class StackedArray:
    """A tensor array that control flow has built or indexed. `levels` hold the offsets of its elements."""

    data: Stack
    levels: tuple[Stack, ...] = ()

    def stacked(self) -> "StackedArray":
        return self


@attrs.frozen
class ListedArray:
    """A tensor array whose elements are each known, and which so costs no op."""

    elements: tuple[LodTensor, ...] = ()

    @property
    def depth(self) -> int:
        return min(len(each.levels) for each in self.elements)

    def stacked(self) -> StackedArray:
        if not self.elements:
            raise IrtoolError("the array is empty")
        levels = (Stack.of([each.levels[place] for each in self.elements]) for place in range(-self.depth, 0))
        return StackedArray(Stack.of([each.data for each in self.elements]), tuple(levels))


@attrs.frozen
class Unset:
    """No value. `reason` completes "the variable 'x' ..."."""

    reason: str = "is read before anything writes it"


TensorArray: TypeAlias = ListedArray | StackedArray


@attrs.frozen(eq=False)
class Maybe:
    """What only some paths through control flow have written. Unless `is_set` holds, `content` is a stand-in."""

    content: LodTensor | TensorArray
    is_set: Value


Content: TypeAlias = LodTensor | TensorArray | Unset | Maybe


def is_same(a: Content, b: Content) -> bool:
    """Whether one is known to be a copy of the other."""
    if isinstance(a, LodTensor) and isinstance(b, LodTensor):
        return _original(a.data) is _original(b.data) and a.levels == b.levels
    return a == b


def _original(x: Value) -> Value:
    while op := x.made_by(pd.assign):
        x = op["x"]
    return x


def lod_names(name: str, count: int) -> list[str]:
    """The inputs or outputs that hold a variable's offsets, from the outermost level to `NAME.lod`."""
    return [name + ".lod" * depth for depth in range(count, 0, -1)]
