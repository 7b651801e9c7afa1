"""Scores a tagger by the chunks, such as names, that it finds."""

from collections.abc import Sequence

from .. import prim
from ..core import Value
from ..opdef import composite
from ..types import DType
from ._boxes import columns
from ._common import check_choice, positions
from ._segments import column, flat
from .checks import assert_

# A scheme's number of tags, the tags that start a chunk, and those that end one.
_SCHEMES = {"plain": (1, (), ()), "IOB": (2, (0,), ()), "IOE": (2, (), (1,)), "IOBES": (4, (0, 3), (2, 3))}


@composite
def chunk_eval(
    inference: Value,
    label: Value,
    seq_length: Value,
    *,
    num_chunk_types: int,
    chunk_scheme: str = "IOB",
    excluded_chunk_types: Sequence[int] = (),
) -> tuple[Value, ...]:
    """Precision, recall and F1, and the numbers of chunks that were found, that are true, and that are both.

    A label is its chunk's type times the number of tags, plus its tag. The type `num_chunk_types` is outside any chunk.
    """
    check_choice("chunk_scheme", chunk_scheme, *_SCHEMES)
    tag_count, starting, ending = _SCHEMES[chunk_scheme]
    shape, outside = label.shape[:2], num_chunk_types * tag_count
    is_real = positions(shape[1], 1, 2, DType.i64) < column(prim.convert(seq_length, DType.i64))

    def chunks_of(labels: Value) -> tuple[Value, Value, Value, Value]:
        """For each word its type, and whether it is in a chunk that counts, starts one and ends one."""
        labels = prim.where(is_real, prim.reshape(labels, shape=shape), outside)
        assert_((labels >= 0) & (labels <= outside), message=f"a label is not from 0 to {outside}")
        padded = prim.pad(labels, axis=1, before=1, after=1, value=outside)
        left, right = (columns(padded, start, shape[1] + 1) for start in (0, 1))
        is_border = prim.ne(left // tag_count, right // tag_count)
        is_border = is_border | _is_among(left % tag_count, ending) | _is_among(right % tag_count, starting)
        types = labels // tag_count
        counts = prim.bit_not(_is_among(types, (num_chunk_types, *excluded_chunk_types)))
        starts, ends = (counts & columns(is_border, start, shape[1]) for start in (0, 1))
        return types, counts, starts, ends

    found_types, _, found_starts, found_ends = chunks_of(inference)
    types, counts, starts, ends = chunks_of(label)
    differs = prim.ne(found_types, types) | prim.ne(found_starts, starts) | prim.ne(found_ends, ends)
    chunk = prim.cumsum(flat(prim.convert(starts, DType.i64)), axis=0)
    none = prim.full(0, shape=(label.numel + 1,), dtype=DType.i64)
    faults = prim.scatter(none, chunk, flat(prim.convert(counts & differs, DType.i64)), axis=0)
    found, true, missed = map(_count, (found_starts, starts, faults > 0))
    correct = true - missed
    shares = [_share(correct, found), _share(correct, true), _share(correct * 2, found + true)]
    return *shares, found, true, correct


def _is_among(x: Value, numbers: Sequence[int]) -> Value:
    result = prim.full(False, shape=x.shape, dtype=DType.bool)
    for number in numbers:
        result = result | prim.eq(x, number)
    return result


def _count(flags: Value) -> Value:
    return prim.reduce_sum(flat(prim.convert(flags, DType.i64)), axes=(0,))


def _share(part: Value, whole: Value) -> Value:
    return prim.convert(part, DType.f32) / prim.convert(prim.maximum(whole, 1), DType.f32)
