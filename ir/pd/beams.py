"""The beam search of Paddle 1, which keeps its tree in two levels of offsets: sources of prefixes of candidates."""

from __future__ import annotations

import itertools

from ..core import Value
from ..errors import IrtoolError
from ..lazy import np
from ..opdef import computes, fresh_size, opaque_tuple
from ..types import Array, DType, TensorType


@opaque_tuple
def beam_search(
    pre_ids: Value,
    pre_scores: Value,
    ids: Value | None,
    scores: Value,
    sources: Value,
    *,
    beam_size: int,
    end_id: int,
    is_accumulated: bool = True,
) -> tuple[TensorType, ...]:
    """The best candidates of each source, in the order of their prefixes: ids, scores, prefixes, and offsets."""
    if beam_size < 1 or not scores.rank:
        raise IrtoolError(f"cannot keep {beam_size} of the candidates {scores.type}")
    count = fresh_size()
    return (
        TensorType(DType.i64, (count, 1)),
        TensorType(DType.f32, (count, 1)),
        TensorType(DType.i32, (count,)),
        TensorType(DType.i64, (scores.shape[0] + 1,)),
    )


@computes(beam_search)
def _beam_search(
    pre_ids: Array,
    pre_scores: Array,
    ids: Array | None,
    scores: Array,
    sources: Array,
    beam_size: int,
    end_id: int,
    is_accumulated: bool,
) -> tuple[Array, ...]:
    rows, width = len(scores), int(np.prod(scores.shape[1:]))
    if not pre_ids.size == pre_scores.size == rows == sources[-1] or (ids is not None and ids.size != scores.size):
        raise IrtoolError("the ids, the scores and the offsets are for different numbers of prefixes")
    before, scores, has_ended = (
        pre_scores.reshape(rows, 1),
        scores.reshape(rows, width),
        pre_ids.reshape(rows, 1) == end_id,
    )
    # A prefix that has ended has one candidate, which is to stay as it is.
    scores = np.where(has_ended, before, scores if is_accumulated else before + np.log(scores)).ravel()
    words = np.where(has_ended, end_id, np.arange(width) if ids is None else ids.reshape(rows, width)).ravel()
    is_open = (~has_ended | (np.arange(width) == 0)).ravel()
    chosen: list[int] = []
    for start, end in itertools.pairwise(sources):
        places = start * width + np.flatnonzero(is_open[start * width : end * width])
        best = places[np.lexsort((-(places // width), -scores[places]))[:beam_size]]
        if not has_ended[best // width].all():
            chosen.extend(best[np.argsort(best // width, kind="stable")])
    prefixes = np.array(chosen, "int64") // width
    return words[chosen, None], scores[chosen, None], prefixes, np.searchsorted(prefixes, np.arange(rows + 1))


@opaque_tuple
def beam_search_decode(
    ids: Value, scores: Value, sources: Value, prefixes: Value, *, end_id: int
) -> tuple[TensorType, ...]:
    """Each source's sentences, the best first: their ids, scores, and two levels of offsets.

    Each operand has a padded row for each step of the search.
    """
    count = fresh_size()
    return (
        TensorType(DType.i64, (count,)),
        TensorType(scores.dtype, (count,)),
        TensorType(DType.i64, sources.shape[1:]),
        TensorType(DType.i64, (fresh_size(),)),
    )


@computes(beam_search_decode)
def _beam_search_decode(ids: Array, scores: Array, sources: Array, prefixes: Array, end_id: int) -> tuple[Array, ...]:
    if not len(ids) or ids.size != scores.size:
        raise IrtoolError("the arrays of ids and of scores must have the same steps, and at least one")
    ids, scores = ids.reshape(len(ids), -1), scores.reshape(len(ids), -1)
    prefixes = np.maximum.accumulate(prefixes, axis=1)  # so that the padding keeps them in order

    def traced(last: int, row: int) -> list[tuple[int, int]]:
        path = [(last, row)]
        for step in range(last - 1, -1, -1):
            row = int(np.searchsorted(prefixes[step + 1], row, side="right")) - 1
            path += [(step, row)] if ids[step, row] != end_id else []
        return path[::-1]

    sentences: list[list[tuple[int, int]]] = []
    counts = [0]
    bounds = np.take_along_axis(prefixes, sources, axis=1)
    for starts, ends in itertools.pairwise(bounds.T):
        for last in np.flatnonzero(ends > starts)[-1:]:
            rows = range(starts[last], ends[last])
            sentences += sorted((traced(last, row) for row in rows), key=lambda path: -scores[path[-1]])
        counts.append(len(sentences))
    steps, rows_taken = np.array([place for path in sentences for place in path], "int64").reshape(-1, 2).T
    return ids[steps, rows_taken], scores[steps, rows_taken], np.array(counts), np.cumsum([0, *map(len, sentences)])
