"""Random orders, and random choices among categories and places."""

from collections.abc import Sequence

from .. import prim, sizes
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ..prim import Int
from ..types import FLOATS, DType
from ._common import check_choice, check_rank, positions
from ._segments import count_up
from .checks import assert_
from .indexing import take_along_axis
from .random import fold_in, randint, unit_draws
from .reduction import argmax
from .sorting import argsort, topk

_BITS_OF_A_SIZE = 31


@composite
def randperm(key: Value, n: Int, *, dtype: DType = DType.i64) -> Value:
    """The integers below `n` in a random order."""
    _, order = argsort(unit_draws(key, (prim.size_of(n),)))
    return prim.convert(order, dtype)


@composite
def multinomial(key: Value, x: Value, num_samples: Int = 1, *, replacement: bool = False) -> Value:
    """Indices along the last axis, drawn in proportion to the weights `x`, which need not add up to 1."""
    prim.check_dtype("multinomial", x.dtype, FLOATS)
    if x.rank not in (1, 2):
        raise IrtoolError(f"the weights must be a vector or a matrix, not {x.type}")
    count, last = prim.size_of(num_samples), x.rank - 1
    prim.require_at_least(count, 1, f"cannot draw {count} samples")
    prim.require_at_least(x.shape[last], 1, f"{x.type} has no category to draw")
    weights = prim.convert(x, DType.f64)
    assert_(weights >= 0, message="the weight of a category is negative or NaN")
    possible = prim.reduce_sum(prim.cast(weights > 0, dtype=DType.i64), axes=(last,))
    assert_(possible >= (1 if replacement else count), message="too few categories have a weight above 0")
    if replacement and count != 1:
        totals = prim.cumsum(weights, axis=last)
        whole = prim.slice(totals, axis=last, start=x.shape[last] - 1, size=1)
        return _first_reaching(totals, unit_draws(key, (*x.shape[:last], count)) * whole)
    _, winners = topk(_raced(key, weights), count)
    return winners


@composite
def sampling_id(key: Value, x: Value, *, min: float = 0.0, max: float = 1.0) -> Value:
    """For each row, where its running total first exceeds a draw from between the bounds, or else its last index."""
    check_rank(x, 2)
    totals = prim.cumsum(prim.convert(x, DType.f64), axis=1)
    draws = unit_draws(key, (x.shape[0], 1)) * (max - min) + min
    places = prim.where(totals > draws, positions(x.shape[1], 1, 2, DType.i64), x.shape[1] - 1)
    return prim.reshape(prim.reduce_min(places, axes=(1,)), shape=x.shape[:1])


@composite
def top_p_sampling(
    key: Value, x: Value, ps: Value, threshold: Value | None = None, *, mode: str = "truncated"
) -> tuple[Value, Value]:
    """A probability from each row and its index, drawn from the largest ones that together reach the row's `ps`.

    If "truncated", the last of those counts only as far as is needed. None below the row's `threshold` is drawn,
    unless it is the largest.
    """
    check_choice("mode", mode, "truncated", "non-truncated")
    check_rank(x, 2)
    column = (x.shape[0], 1)
    ordered, order = argsort(x, descending=True)
    chances, reach = prim.convert(ordered, DType.f64), prim.convert(prim.reshape(ps, shape=column), DType.f64)
    totals = prim.cumsum(chances, axis=1)
    least = 0.0 if threshold is None else prim.convert(prim.reshape(threshold, shape=column), DType.f64)
    is_allowed = (chances > 0) & (chances >= least)
    if mode == "truncated":
        is_passed = totals < unit_draws(key, column) * reach
        passed, allowed = (
            prim.reduce_sum(prim.cast(each, dtype=DType.i64), axes=(1,)) for each in (is_passed, is_allowed)
        )
        place = prim.maximum(prim.minimum(passed, allowed - 1), 0)
    else:
        weights = prim.where(is_allowed & (totals - chances < reach), chances, 0)
        place = argmax(_raced(key, weights), 1, keepdims=True)
    return take_along_axis(ordered, place, axis=1), take_along_axis(order, place, axis=1)


@composite
def shuffle_batch(key: Value, x: Value) -> tuple[Value, Value]:
    """The vectors along the last axis, moved round a random cycle so that none stays; and where each went."""
    if not x.rank:
        raise IrtoolError("a single number has no rows to shuffle")
    count = sizes.product(x.shape[:-1])
    cycle = randperm(key, count)
    _, turns = argsort(cycle)
    sources, targets = (prim.take(cycle, (turns + step) % sizes.maximum(count, 1), axis=0) for step in (count - 1, 1))
    rows = prim.take(prim.reshape(x, shape=(count, x.shape[-1])), sources, axis=0)
    return prim.reshape(rows, shape=x.shape), targets


@composite
def random_crop(key: Value, x: Value, *, shape: Sequence[int]) -> Value:
    """A window of `shape` on the last axes, in a place of its own for each index of the other axes."""
    first = x.rank - len(shape)
    if first < 0:
        raise IrtoolError(f"cannot crop {x.type} to {list(shape)}")
    for axis, size in enumerate(shape, first):
        prim.require_at_least(x.shape[axis], size, f"cannot crop {x.type} to {list(shape)}")
        each_start = (*x.shape[:first], *[1] * len(shape))
        starts = randint(fold_in(key, axis), each_start, high=x.shape[axis] - size + 1)
        places = starts + prim.along(count_up(size), axis, x.rank)
        x = take_along_axis(x, prim.broadcast(places, shape=prim.with_size(x.shape, axis, size)), axis=axis)
    return x


def _raced(key: Value, weights: Value) -> Value:
    """Scores whose order is that of drawing without replacement: each weight over an exponential waiting time."""
    return weights / -prim.log(unit_draws(key, weights.shape))


def _first_reaching(totals: Value, targets: Value) -> Value:
    """For each target, the first place on the last axis whose total is no less, found a bit at a time."""
    last, length = totals.rank - 1, totals.shape[-1]
    place = prim.full(0, shape=targets.shape, dtype=DType.i64)
    bits = (length - 1).bit_length() if isinstance(length, int) else _BITS_OF_A_SIZE
    for bit in reversed(range(bits)):
        further = prim.minimum(place + (1 << bit), length - 1)
        before = take_along_axis(totals, prim.maximum(further - 1, 0), axis=last)
        place = prim.where(before < targets, further, place)
    return place
