"""A list of tensors whose length is not known until the program runs, held in plain tensors."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence

import attrs

from ...ir import pd, prim, sizes
from ...ir.builtin import if_else
from ...ir.core import Value
from ...ir.errors import IrtoolError
from ...ir.prim import Int
from ...ir.sizes import Size
from ...ir.types import DType


@attrs.frozen(eq=False)
class Stack:
    """`padded` has a row for each element. Where elements may differ along one of their axes, they are padded with
    zeros to the longest, and `extents` has a vector of their true sizes for that axis."""

    padded: Value
    extents: Mapping[int, Value] = attrs.field(factory=dict)

    @classmethod
    def of(cls, elements: Sequence[Value]) -> Stack:
        if all(each.type == elements[0].type for each in elements):
            return cls(pd.stack(elements))
        return functools.reduce(Stack._followed_by, (cls.of([each]) for each in elements))

    @property
    def parts(self) -> list[Value]:
        return [self.padded, *(self.extents[axis] for axis in sorted(self.extents))]

    @property
    def length(self) -> Value:
        return size_along(self.padded, 0)

    def with_extents(self, axes: Iterable[int]) -> Stack:
        missing = sorted(set(axes) - set(self.extents))
        added = {axis: pd.full([self.length], size_along(self.padded, axis + 1), dtype=DType.i64) for axis in missing}
        return Stack(self.padded, {**self.extents, **added})

    def read(self, index: Value) -> Value:
        index = pd.reshape(index, ())
        element = pd.gather(self.padded, index)
        for axis, extents in sorted(self.extents.items()):
            element = pd.slice(element, [0], [pd.gather(extents, index)], axes=[axis])
        return element

    def written(self, index: Value, element: Value) -> Stack:
        """It grows to `index + 1` elements if it has fewer."""
        _check_alike(self.padded, element.dtype, element.rank + 1)
        place = prim.size_of(index)
        differing = [axis for axis, size in enumerate(element.shape) if size != self.padded.shape[axis + 1]]
        old = self.with_extents(differing)
        padded, *extents = _with_room(old.parts, [place, *element.shape])
        rows = [_padded_to(element, padded.shape[1:])]
        rows += [pd.full((), element.shape[axis], dtype=DType.i64) for axis in sorted(old.extents)]
        return old._with_parts(prim.put_row(part, row, index=place) for part, row in zip([padded, *extents], rows))

    def plus(self, other: Stack) -> Stack:
        """The sums of their elements. Those that either lacks count as zeros."""
        a, b = (
            each._with_parts(_grown(part, 0, peer.length) for part in each.parts)
            for each, peer in itertools.permutations(self._aligned(other))
        )
        return Stack(
            pd.add(a.padded, b.padded), {axis: pd.maximum(x, b.extents[axis]) for axis, x in a.extents.items()}
        )

    def taken(self, indices: Value) -> Stack:
        return self._with_parts(pd.gather(part, indices) for part in self.parts)

    def stacked(self, axis: int) -> Value:
        """The elements, which must have one shape, along a new axis."""
        return _rows_moved(self.trimmed(), axis)

    def concatenated(self, axis: int) -> Value:
        rows = _rows_moved(self.trimmed(but=axis), axis)
        joined = pd.flatten(rows, start_axis=axis, stop_axis=axis + 1)
        if axis not in self.extents:
            return joined
        is_real = pd.less_than(count_to(size_along(self.padded, axis + 1)), pd.unsqueeze(self.extents[axis], [1]))
        return pd.gather(joined, pd.nonzero(pd.flatten(is_real, start_axis=0, stop_axis=1)), axis)

    def trimmed(self, but: int | None = None) -> Value:
        """The rows without their padding. The elements must agree along every axis `but` one."""
        rows = self.padded
        for axis in sorted(self.extents.keys() - {but}):
            size = pd.max(self.extents[axis], keepdim=True)
            pd.assert_(pd.equal(self.extents[axis], size), message=f"the array's elements differ along axis {axis}")
            rows = pd.slice(rows, [0], size, axes=[axis + 1])
        return rows

    def _with_parts(self, parts: Iterable[Value]) -> Stack:
        padded, *extents = parts
        return Stack(padded, dict(zip(sorted(self.extents), extents)))

    def _followed_by(self, other: Stack) -> Stack:
        first, second = self._aligned(other)
        return first._with_parts(map(pd.concat, zip(first.parts, second.parts)))

    def _aligned(self, other: Stack) -> tuple[Stack, Stack]:
        """Both, padded to the same sizes and with extents for the same axes."""
        a, b = self.padded, other.padded
        _check_alike(a, b.dtype, b.rank)
        differing = [axis for axis in range(a.rank - 1) if a.shape[axis + 1] != b.shape[axis + 1]]
        first, second = (each.with_extents([*self.extents, *other.extents, *differing]) for each in (self, other))
        for axis in differing:
            a, b = _grown(a, axis + 1, size_along(b, axis + 1)), _grown(b, axis + 1, size_along(a, axis + 1))
        return Stack(a, first.extents), Stack(b, second.extents)


def size_along(x: Value, axis: int) -> Value:
    """One size of `x`, as an i64 vector of one element."""
    return pd.cast(pd.slice(pd.shape(x), [axis], [axis + 1], axes=[0]), dtype=DType.i64)


def count_to(end: Value) -> Value:
    return pd.arange(pd.full([1], 0, dtype=DType.i64), end, pd.full([1], 1, dtype=DType.i64))


def _grown(x: Value, axis: int, size: Value) -> Value:
    """`x`, padded with zeros to at least `size` along `axis`."""
    own = size_along(x, axis)
    shape: list[Int] = [n if isinstance(n, int) else size_along(x, each) for each, n in enumerate(x.shape)]
    shape[axis] = pd.subtract(pd.maximum(own, size), own)
    return pd.concat([x, pd.full(shape, 0, dtype=x.dtype)], axis)


def _check_alike(rows: Value, dtype: DType, rank: int) -> None:
    if rows.dtype is not dtype or rows.rank != rank:
        kinds = f"{rows.dtype} of rank {rows.rank - 1} and {dtype} of rank {rank - 1}"
        raise IrtoolError(f"an array that control flow builds or indexes cannot hold both {kinds}")


def _with_room(parts: Sequence[Value], least: Sequence[Size]) -> Sequence[Value]:
    """The parts of a stack, padded until its rows have at least the shape `least`.

    Padding copies every row, so it is done in a branch, which a loop that appends pieces of one size never takes.
    """
    rows = parts[0]
    shortage = sum(sizes.maximum(wanted - size, 0) for wanted, size in zip(least, rows.shape))
    if shortage == 0:
        return parts
    shape = list(map(sizes.maximum, least, rows.shape))
    is_short = prim.full(shortage, shape=(1,), dtype=DType.i64) > 0
    return if_else(is_short, lambda: [_padded_to(part, shape[: part.rank]) for part in parts], lambda: parts)


def _padded_to(x: Value, shape: Sequence[Size]) -> Value:
    for axis, (size, wanted) in enumerate(zip(x.shape, shape)):
        if size != wanted:
            x = prim.pad(x, axis=axis, before=0, after=wanted - size)
    return x


def _rows_moved(rows: Value, axis: int) -> Value:
    return pd.transpose(rows, perm=[*range(1, axis + 1), 0, *range(axis + 1, rows.rank)]) if axis else rows
