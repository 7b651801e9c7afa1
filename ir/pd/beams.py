"""The beam search of Paddle 1, which keeps its tree in two levels of offsets: sources of prefixes of candidates."""

from __future__ import annotations

from ..core import Value
from ..errors import IrtoolError
from ..opdef import fresh_size, opaque_tuple
from ..types import DType, TensorType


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
