"""Ops that find or score a path of labels. With `offsets` they take sequences, and with `length` a padded batch."""

from .. import prim, sizes
from ..builtin import scan
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ..types import DType
from ._common import check_rank, positions
from ._segments import Segments, as_size, column, flat, per_row
from .checks import assert_
from .indexing import masked_select, take_along_axis
from .reduction import argmax, logsumexp, max, sum
from .reshaping import split
from .sorting import cummin

_UNREACHABLE = 2**31 - 1


def _steps(x: Value) -> Value:
    """The number of each step of `x[step, sequence, ...]`, as `[step, 1, 1]`."""
    return positions(x.shape[0], 0, 3, DType.i64)


def _best_path(emission: Value, lengths: Value, start: Value, stop: Value, moves: Value) -> tuple[Value, Value]:
    """The score of the best path through `emission[step, sequence, tag]`, and its tags, which end in zeros."""
    _, count, tags = emission.shape
    lengths, own = column(prim.convert(lengths, DType.i64)), positions(tags, 1, 2, DType.i64)

    def forwards(best: Value, given: Value, step: Value) -> list[Value]:
        routes, is_live = prim.reshape(best, shape=(count, tags, 1)) + moves, step < lengths
        best = prim.where(prim.eq(step, 0), start + given, prim.where(is_live, max(routes, [1]) + given, best))
        return [best, prim.where(is_live, argmax(routes, 1), own)]

    def backwards(tag: Value, came_from: Value, step: Value) -> list[Value]:
        return [take_along_axis(came_from, tag, axis=1), per_row(prim.where(step < lengths, tag, 0))]

    best, came_from = scan(
        [prim.full(0, shape=(count, tags), dtype=emission.dtype)], [emission, _steps(emission)], forwards
    )
    best = prim.where(lengths > 0, best + stop, best)
    _, path = scan([argmax(best, 1, keepdims=True)], [came_from, _steps(emission)], backwards, reverse=True)
    return max(best, [1]), path


@composite
def viterbi_decode(
    potentials: Value, transition_params: Value, lengths: Value, *, include_bos_eos_tag: bool = True
) -> tuple[Value, Value]:
    """The scores and the paths. The last row of the transitions starts a path, and the one before it ends one."""
    check_rank(potentials, 3)
    longest = as_size(prim.reduce_max(flat(lengths), axes=(0,)))
    prim.require_at_least(potentials.shape[1], longest, f"a length exceeds those of {potentials.type}")
    emission = prim.move_axis(prim.slice(potentials, axis=1, start=0, size=longest), 1, 0)
    start = stop = prim.full(0, shape=(), dtype=potentials.dtype)
    if include_bos_eos_tag:
        _, stop, start = split(transition_params, [-1, 1, 1])
    scores, path = _best_path(emission, lengths, start, stop, transition_params)
    return scores, prim.move_axis(path, 0, 1)


def _by_step(x: Value, parts: Segments | None) -> Value:
    return prim.move_axis(x, 1, 0) if parts is None else parts.padded(x)


def _batch(emission: Value, offsets: Value | None, length: Value | None) -> tuple[Segments | None, Value]:
    check_rank(emission, 3 if offsets is None else 2)
    if offsets is not None:
        parts = Segments(offsets, emission.shape[0])
        return parts, parts.lengths
    if length is None:
        raise IrtoolError("the emissions need either offsets or lengths")
    return None, flat(prim.convert(length, DType.i64))


@composite
def crf_decoding(
    emission: Value,
    transition: Value,
    offsets: Value | None = None,
    length: Value | None = None,
    label: Value | None = None,
) -> Value:
    """The best tags, or whether each is its `label`. The first two rows of `transition` start and end a path."""
    parts, lengths = _batch(emission, offsets, length)
    _, path = _best_path(_by_step(emission, parts), lengths, *split(transition, [1, 1, -1]))
    path = prim.move_axis(path, 0, 1) if parts is None else column(parts.unpadded(path))
    if label is None:
        return path
    is_right = prim.eq(path, prim.reshape(label, shape=path.shape))
    if parts is None:
        is_right = is_right & (positions(path.shape[1], 1, 2, DType.i64) < column(lengths))
    return prim.cast(is_right, dtype=DType.i64)


@composite
def linear_chain_crf(
    emission: Value, transition: Value, label: Value, offsets: Value | None = None, length: Value | None = None
) -> Value:
    """The negative log-likelihood of each sequence's labels."""
    parts, lengths = _batch(emission, offsets, length)
    label = _by_step(prim.reshape(label, shape=(*emission.shape[:-1], 1)), parts)
    emission, lengths = _by_step(emission, parts), column(lengths)
    _, count, tags = emission.shape
    start, stop, moves = split(transition, [1, 1, -1])

    def step(total: Value, score: Value, last: Value, given: Value, tag: Value, place: Value) -> list[Value]:
        is_first, is_live = prim.eq(place, 0), place < lengths
        tag = prim.where(is_live, tag, last)
        reached = logsumexp(prim.reshape(total, shape=(count, tags, 1)) + moves, axis=[1])
        gain = prim.where(is_first, start, prim.take(moves, per_row(last), axis=0)) + given
        total = prim.where(is_live, prim.where(is_first, start, reached) + given, total)
        return [total, prim.where(is_live, score + take_along_axis(gain, tag, axis=1), score), tag]

    states = [prim.full(0, shape=(count, n), dtype=x.dtype) for n, x in ((tags, emission), (1, emission), (1, label))]
    total, score, last = scan(states, [emission, label, _steps(emission)], step)
    loss = logsumexp(total + stop, axis=[1], keepdim=True) - score - prim.take(flat(stop), last, axis=0)
    return prim.where(lengths > 0, loss, 0)


@composite
def gather_tree(ids: Value, parents: Value) -> Value:
    """The whole path of each final beam of `ids[step, batch, beam]`."""
    check_rank(ids, 3)

    def step(beam: Value, ids: Value, parents: Value) -> list[Value]:
        return [take_along_axis(each, beam, axis=1) for each in (parents, ids)]

    beams = prim.iota(shape=ids.shape[1:], axis=1, dtype=parents.dtype)
    return scan([beams], [ids, parents], step, reverse=True)[1]


def _is_kept(x: Value, previous: Value, blank: int, merge_repeated: bool) -> Value:
    return prim.ne(x, blank) & prim.ne(x, previous) if merge_repeated else prim.ne(x, blank)


@composite
def ctc_align(
    input: Value, input_length: Value, *, blank: int = 0, merge_repeated: bool = True, padding_value: int = 0
) -> tuple[Value, Value]:
    """Each row without its blanks and repeats, and how many labels are left in it."""
    x = prim.reshape(input, shape=input.shape[:2])
    places = positions(x.shape[1], 1, 2, DType.i64)
    previous = prim.slice(prim.pad(x, axis=1, before=1, after=0, value=-1), axis=1, start=0, size=x.shape[1])
    is_kept = _is_kept(x, previous, blank, merge_repeated) & (places < column(prim.convert(input_length, DType.i64)))
    order = prim.sort_order(prim.cast(is_kept, dtype=DType.i32), axis=1, count=x.shape[1], descending=True)
    counts = sum(is_kept, [1], keepdim=True)
    aligned = prim.where(places < counts, take_along_axis(x, order, axis=1), padding_value)
    return prim.reshape(aligned, shape=input.shape), prim.convert(counts, x.dtype)


@composite
def sequence_ctc_align(
    input: Value, offsets: Value, *, blank: int = 0, merge_repeated: bool = True
) -> tuple[Value, Value]:
    """`ctc_align` for sequences. If no label is left at all, the result is one row of -1 that no sequence owns."""
    parts, x = Segments(offsets, input.shape[0]), per_row(input)
    is_kept = _is_kept(x, per_row(parts.windows(x, -1, 1, -1)), blank, merge_repeated)
    kept = masked_select(x, is_kept)
    padded = prim.pad(kept, axis=0, before=0, after=1, value=-1)
    return column(prim.slice(padded, axis=0, start=0, size=sizes.maximum(kept.shape[0], 1))), parts.kept(is_kept)


@composite
def edit_distance(
    hyps: Value, refs: Value, hypslength: Value, refslength: Value, *, normalized: bool = False
) -> tuple[Value, Value]:
    """The number of rows, and the Levenshtein distance of each padded row of `hyps` from that of `refs`.

    If `normalized`, a distance is divided by the length of its reference.
    """
    hyps, refs = (prim.reshape(each, shape=each.shape[:2]) for each in (hyps, refs))
    count = prim.require_equal(hyps.shape[0], refs.shape[0], f"cannot compare {hyps.type} with {refs.type}")
    steps, lengths = (column(prim.convert(each, DType.i64)) for each in (hypslength, refslength))
    assert_((steps <= hyps.shape[1]) & (lengths <= refs.shape[1]), message="a length exceeds the padded size")
    prefix = prim.iota(shape=(count, refs.shape[1] + 1), axis=1, dtype=DType.i64)

    def advance(distances: Value, token: Value, step: Value) -> list[Value]:
        """`distances` are those from each prefix of the reference."""
        shorter = prim.slice(distances, axis=1, start=0, size=refs.shape[1])
        replaced = shorter + prim.cast(prim.ne(refs, column(token)), dtype=DType.i64)
        best = prim.minimum(prim.pad(replaced, axis=1, before=1, after=0, value=_UNREACHABLE), distances + 1)
        with_insertions = cummin(best - prefix, axis=1)[0] + prefix
        return [prim.where(step < steps, with_insertions, distances)]

    tokens = prim.move_axis(hyps, 1, 0)
    (distances,) = scan([prefix], [tokens, _steps(tokens)], advance)
    distance = prim.cast(take_along_axis(distances, lengths, axis=1), dtype=DType.f32)
    if normalized:
        assert_(lengths > 0, message="a reference is empty, so its distance cannot be normalized")
        distance = distance / prim.cast(lengths, dtype=DType.f32)
    return prim.full(count, shape=(1,), dtype=DType.i64), distance
