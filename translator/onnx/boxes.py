"""What the detection ops are built from: overlaps, greedy suppression, and a loop over the images of a batch."""

import math
from collections.abc import Callable, Sequence

from ...ir import pd, prim, sizes
from ...ir.builtin import if_else, while_loop
from ...ir.core import Value
from ...ir.opdef import fresh_size
from ...ir.pd._boxes import columns
from ...ir.pd._common import positions
from ...ir.sizes import Size
from ...ir.types import DType, TensorType
from .nodes import nodes, number, reshaped, vector
from .searching import places_of, rows_at


def joined_over(count: Size, rows: Sequence[TensorType], body: Callable[[Value], Sequence[Value]]) -> list[Value]:
    """What `body` gives for each number below `count`, one after another. `rows` are the types of one row of each."""
    start = number(0, DType.i64)
    if count == 1:
        return list(body(start))

    def step(done: Value, *so_far: Value) -> list[Value]:
        grown = [prim.concat(pair, axis=0) for pair in zip(so_far, body(done))]
        return [done + 1 < count, done + 1, *grown]

    nothing = [prim.full(0, shape=(0, *row.shape), dtype=row.dtype) for row in rows]
    return list(while_loop(start < count, [start, *nothing], step)[1:])


def length_of(x: Value) -> Value:
    return prim.full(x.shape[0], shape=(1,), dtype=DType.i32)


def first(x: Value, limit: int) -> Value:
    """At most `limit` rows. A negative limit is none."""
    return x if limit < 0 else prim.slice(x, axis=0, start=0, size=sizes.minimum(x.shape[0], limit))


def rising(keys: Value) -> Value:
    """The order of a vector. Equal elements keep theirs."""
    return prim.sort_order(keys, axis=0, count=keys.numel)


def best(scores: Value, threshold: float, limit: int) -> Value:
    """The places of the highest scores above `threshold`, from the highest."""
    passed = places_of(scores > threshold)
    count = passed.numel if limit < 0 else sizes.minimum(passed.numel, limit)
    return rows_at(passed, prim.sort_order(rows_at(scores, passed), axis=0, count=count, descending=True))


def sides(boxes: Value) -> Value:
    return columns(boxes, 2, 2) - columns(boxes, 0, 2)


def _both(pairs: Value, combine: Callable[[Value, Value], Value]) -> Value:
    return reshaped(combine(columns(pairs, 0), columns(pairs, 1)), *pairs.shape[:-1])


def areas(boxes: Value, extra: int) -> Value:
    """`extra` is 1 where both ends of a box are included. One that is inside out has no area."""
    return prim.where(_both(sides(boxes) < 0, prim.bit_or), 0, _both(sides(boxes) + extra, prim.mul))


def overlaps(a: Value, b: Value, extra: int) -> Value:
    """Intersection over union, of boxes that broadcast. It is NaN for two empty boxes that touch."""
    (a_low, a_high), (b_low, b_high) = ((columns(each, 0, 2), columns(each, 2, 2)) for each in (a, b))
    is_apart = _both((b_low > a_high) | (b_high < a_low), prim.bit_or)
    common = _both(prim.minimum(a_high, b_high) - prim.maximum(a_low, b_low) + extra, prim.mul)
    return prim.where(is_apart, 0, common / (areas(a, extra) + areas(b, extra) - common))


def suppress(
    boxes: Value,
    threshold: float,
    *,
    extra: int,
    eta: float = 1.0,
    labels: tuple[Value, Size] | None = None,
    limit: int = -1,
    keep_empty: bool = False,
) -> Value:
    """The places of the first `limit` boxes that no earlier kept one of their label overlaps by over `threshold`.

    `labels` has each box's label, and how many there can be. ONNX's own op does the work where it agrees with Paddle.
    """
    count = boxes.shape[0]
    label_of, classes = labels or (prim.full(0, shape=(count,), dtype=DType.i64), 1)

    def by_loop() -> list[Value]:
        return [_by_loop(boxes, label_of, threshold, extra, eta, limit, keep_empty)]

    if eta < 1 or not 0 < threshold <= 1 or boxes.dtype is not DType.f32:
        return by_loop()[0]
    # The two differ on a box with no area. With `extra`, ONNX also sees an overlap across a gap of under a pixel,
    # but that stays below the threshold unless the boxes are thinner than this.
    thinnest = extra * (1 / threshold - 1) / 2
    is_plain = pd.all(sides(boxes) > thinnest) & pd.all(prim.abs(boxes) < math.inf) & (number(count, DType.i64) > 0)
    return if_else(is_plain, lambda: [_by_op(boxes, label_of, classes, threshold, extra, limit)], by_loop)[0]


def _by_op(boxes: Value, labels: Value, classes: Size, threshold: float, extra: int, limit: int) -> Value:
    count, kept = boxes.shape[0], fresh_size()
    ranks = count - positions(count, 2, 3, DType.f32)
    scores = prim.where(prim.eq(labels, positions(classes, 1, 3, DType.i64)), ranks, -1)
    grown = reshaped(boxes + vector([0, 0, extra, extra], DType.f32), 1, count, 4)
    settings = vector([count if limit < 0 else limit]), vector([threshold], DType.f32), vector([0], DType.f32)
    types = [TensorType(DType.i64, (kept, 3))]
    (chosen,) = nodes("NonMaxSuppression", grown, scores, *settings, types=types, symbols=[kept])
    places = reshaped(columns(chosen, 2), kept)
    return first(rows_at(places, rising(places)), limit)


def _by_loop(
    boxes: Value, labels: Value, threshold: float, extra: int, eta: float, limit: int, keep_empty: bool
) -> Value:
    """Each pass keeps the first box that is left. While a label's bar is above 0.5, that multiplies it by `eta`."""
    count = boxes.shape[0]
    places = positions(count, 0, 1, DType.i64)

    def goes_on(is_left: Value, kept: Value) -> Value:
        return pd.any(is_left) & prim.ne(number(kept.numel, DType.i64), limit)

    def step(kept: Value, is_left: Value, worst: Value, bars: Value) -> list[Value]:
        chosen = prim.reduce_min(prim.where(is_left, places, count), axes=(0,))
        ratio = overlaps(rows_at(boxes, chosen), boxes, extra)
        ratio = prim.where(prim.eq(ratio, ratio), ratio, -math.inf if keep_empty else math.inf)
        is_rival = prim.eq(labels, rows_at(labels, chosen))
        worst = prim.where(is_rival, prim.maximum(worst, ratio), worst)
        bars = prim.where(is_rival & (bars > 0.5), bars * eta, bars) if eta < 1 else bars
        is_left = is_left & (places > chosen) & (worst <= bars)
        kept = prim.concat([kept, chosen], axis=0)
        return [goes_on(is_left, kept), kept, is_left, worst, bars]

    none, everyone = prim.full(0, shape=(0,), dtype=DType.i64), prim.full(True, shape=(count,), dtype=DType.bool)
    worst, bars = (prim.full(each, shape=(count,), dtype=boxes.dtype) for each in (-math.inf, threshold))
    return while_loop(goes_on(everyone, none), [none, everyone, worst, bars], step)[0]
