"""Measures that a training program keeps up from step to step."""

from .. import prim
from ..core import Value
from ..opdef import composite
from ..types import DType
from ._common import check_rank, positions
from ._segments import flat
from .checks import assert_
from .reduction import sum


@composite
def auc(
    x: Value, label: Value, stat_pos: Value, stat_neg: Value, *, num_thresholds: int = 4095, slide_steps: int = 1
) -> tuple[Value, Value, Value]:
    """The area under the ROC curve of the last column of `x`, and the new histograms of each class's scores.

    Without `slide_steps` a histogram covers all steps. With it, that many recent ones are followed by their sum and by
    the number of steps.
    """
    check_rank(x, 2)
    scores, bins = flat(prim.slice(x, axis=1, start=x.shape[1] - 1, size=1)), num_thresholds + 1
    assert_((scores >= 0) & (scores <= 1), message="a score is outside [0, 1]")
    places = prim.cast(scores * num_thresholds, dtype=DType.i64)

    def counted(state: Value, is_member: Value) -> tuple[Value, Value]:
        zeros = prim.full(0, shape=(bins,), dtype=state.dtype)
        batch = prim.scatter(zeros, places, prim.cast(flat(is_member), dtype=state.dtype), axis=0)
        if not slide_steps:
            total = flat(state) + batch
            return total, prim.reshape(total, shape=state.shape)
        recent = prim.slice(flat(state), axis=0, start=0, size=slide_steps * bins)
        steps = prim.slice(flat(state), axis=0, start=(slide_steps + 1) * bins, size=1)
        is_oldest = prim.eq(positions(slide_steps, 0, 2, state.dtype), steps % slide_steps)
        recent = prim.where(is_oldest, batch, prim.reshape(recent, shape=(slide_steps, bins)))
        total = sum(recent, [0])
        return total, prim.reshape(prim.concat([flat(recent), total, steps + 1], axis=0), shape=state.shape)

    (hits, stat_pos), (misses, stat_neg) = counted(stat_pos, label > 0), counted(stat_neg, prim.eq(label, 0))
    hits, misses = (prim.cast(each, dtype=DType.f64) for each in (hits, misses))
    ordered_pairs = sum(hits * (prim.cumsum(misses, axis=0) - misses * 0.5))
    return ordered_pairs / prim.maximum(sum(hits) * sum(misses), 1), stat_pos, stat_neg
