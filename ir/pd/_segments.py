"""The index arithmetic of rows that offsets divide into sequences."""

import functools

from .. import prim, sizes
from ..core import Value
from ..sizes import Size
from ..types import DType, Scalar
from ._common import check_rank, positions


class Segments:
    def __init__(self, offsets: Value, rows: Size) -> None:
        check_rank(offsets, 1)
        prim.require_at_least(offsets.shape[0], 1, "offsets start with a 0, so they cannot be empty")
        self.offsets, self.rows, self.count = prim.convert(offsets, DType.i64), rows, offsets.shape[0] - 1
        self.starts = prim.slice(self.offsets, axis=0, start=0, size=self.count)
        self.ends = prim.slice(self.offsets, axis=0, start=1, size=self.count)
        self.lengths = self.ends - self.starts

    @classmethod
    def of_lengths(cls, lengths: Value) -> "Segments":
        lengths = flat(prim.convert(lengths, DType.i64))
        return cls(offsets_of(lengths), as_size(prim.reduce_sum(lengths, axes=(0,))))

    @functools.cached_property
    def longest(self) -> Size:
        return as_size(prim.reduce_max(self.lengths, axes=(0,)))

    @functools.cached_property
    def owners(self) -> Value:
        """The sequence of each row: the number of sequences that end at it or before it."""
        none, ones = (prim.full(n, shape=[size], dtype=DType.i64) for n, size in ((0, self.rows + 1), (1, self.count)))
        ended = prim.scatter(none, self.ends, ones, axis=0)
        return prim.cumsum(prim.slice(ended, axis=0, start=0, size=self.rows), axis=0)

    def spread(self, values: Value) -> Value:
        """Each sequence's row of `values`, once for each of its rows."""
        prim.require_equal(
            values.shape[0], self.count, f"{values.type} does not have a row for each of {self.count} sequences"
        )
        return prim.take(values, self.owners, axis=0)

    def steps(self, reverse: bool = False) -> Value:
        """The place of each row in its sequence."""
        rows = count_up(self.rows)
        return self.spread(self.ends) - 1 - rows if reverse else rows - self.spread(self.starts)

    def padded(self, x: Value, fill: Scalar = 0, *, length: Size | None = None, reverse: bool = False) -> Value:
        """`[step, sequence, ...]`."""
        steps = positions(self.longest if length is None else length, 0, 2, DType.i64)
        return rows_or(x, self.ends - 1 - steps if reverse else self.starts + steps, steps < self.lengths, fill)

    def unpadded(self, x: Value, *, reverse: bool = False) -> Value:
        rows = prim.reshape(x, shape=(x.shape[0] * x.shape[1], *x.shape[2:]))
        return prim.take(rows, self.steps(reverse) * x.shape[1] + self.owners, axis=0)

    def windows(self, x: Value, start: int, size: Size, fill: Scalar = 0) -> Value:
        """`[row, size, ...]`: the rows from `start` places on, or `fill` outside the row's own sequence."""
        wanted = positions(self.rows, 0, 2, DType.i64) + positions(size, 1, 2, DType.i64) + start
        first, end = (prim.along(self.spread(each), 0, 2) for each in (self.starts, self.ends))
        return rows_or(x, wanted, (first <= wanted) & (wanted < end), fill)

    def kept(self, is_kept: Value) -> Value:
        """The offsets once only these rows are left."""
        return prim.take(offsets_of(prim.cast(is_kept, dtype=DType.i64)), self.offsets, axis=0)


def runs_of(x: Value, starts: Value, lengths: Value) -> tuple[Value, Value]:
    """Runs of the rows of `x`, one after another, and their offsets."""
    runs = Segments.of_lengths(lengths)
    return prim.take(x, runs.spread(starts) + runs.steps(), axis=0), runs.offsets


def rows_or(x: Value, index: Value, is_inside: Value, fill: Scalar) -> Value:
    with_fill = prim.pad(x, axis=0, before=0, after=1, value=x.dtype.convert(fill))
    return prim.take(with_fill, prim.where(is_inside, index, x.shape[0]), axis=0)


def offsets_of(lengths: Value) -> Value:
    return prim.cumsum(prim.pad(lengths, axis=0, before=1, after=0), axis=0)


def as_size(x: Value) -> Size:
    return sizes.maximum(prim.size_of(x), 0)


def count_up(size: Size) -> Value:
    return positions(size, 0, 1, DType.i64)


def flat(x: Value) -> Value:
    return prim.reshape(x, shape=(x.numel,))


def column(x: Value) -> Value:
    return prim.reshape(x, shape=(x.numel, 1))


def per_row(x: Value) -> Value:
    """A tensor with one element in each row, as a vector."""
    return prim.reshape(x, shape=x.shape[:1])
