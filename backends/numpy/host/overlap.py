"""NumPy routines for the host ops that choose among boxes. Overlaps are computed in the boxes' own precision."""

from __future__ import annotations

import itertools
from collections.abc import Iterator

import numpy as np

from ....ir.errors import IrtoolError
from ....ir.types import Array

# Boxes are compared this many at a time, which keeps the matrices in the cache.
BLOCK = 128


def spans(counts: Array, rows: int) -> Iterator[slice]:
    """The rows of each image."""
    if counts.sum() != rows or (counts < 0).any():
        raise IrtoolError(f"the images have {counts.tolist()} boxes, but there are {rows}")
    return itertools.starmap(slice, itertools.pairwise([0, *counts.cumsum().tolist()]))


def descending(scores: Array) -> Array:
    """Equal scores keep their order."""
    return np.argsort(-scores, kind="stable")


def best(scores: Array, threshold: float, count: int) -> Array:
    """The places of the `count` highest scores above `threshold`, or of all if it is negative, from the highest."""
    places = np.flatnonzero(scores > threshold)
    if 0 < count < len(places):
        passed = scores[places]
        places = places[passed >= np.partition(passed, -count)[-count]]
    return places[descending(scores[places])[: count if count >= 0 else None]]


def areas(boxes: Array, extra: int) -> Array:
    """`extra` is 1 where both ends of a box are included. One that is inside out has no area."""
    width, height = boxes[:, 2] - boxes[:, 0], boxes[:, 3] - boxes[:, 1]
    return np.where((width < 0) | (height < 0), 0, (width + extra) * (height + extra))


def overlaps(a: Array, b: Array, extra: int) -> Array:
    """Intersection over union, of each of `a` with each of `b`. It is NaN for two empty boxes that touch."""
    if a.shape[1] != 4:
        return _polygon_overlaps(a, b)
    (left, top, right, bottom), (x0, y0, x1, y1) = a.T[..., None], b.T.copy()
    apart = (x0 > right) | (x1 < left) | (y0 > bottom) | (y1 < top)
    width, height = np.minimum(right, x1) - np.maximum(left, x0), np.minimum(bottom, y1) - np.maximum(top, y0)
    common = (width + extra) * (height + extra) if extra else width * height
    ratio: Array = common / (areas(a, extra)[:, None] + areas(b, extra) - common)
    np.putmask(ratio, apart, 0)
    return ratio


def _polygon_overlaps(a: Array, b: Array) -> Array:
    """For polygons that do not cross themselves, as `x, y, x, y, ...`.

    A polygon is a signed sum of the regions below its edges. Summed over all pairs of edges, what those regions share
    comes to half of the signed area between the two edges.
    """

    def edges(polygons: Array) -> tuple[Array, ...]:
        x, y = polygons[:, 0::2].T.astype("float64"), polygons[:, 1::2].T.astype("float64")
        run, rise = np.roll(x, -1, 0) - x, np.roll(y, -1, 0) - y
        area = np.abs((run * (y + rise / 2)).sum(0))
        return np.stack([x, x + run, y, np.where(run == 0, 0, rise / run)], 1), area

    (ours, our_area), (theirs, their_area) = edges(a), edges(b)
    total = np.zeros((len(a), len(b)))
    for (p0, p1, py, p_slope), (q0, q1, qy, q_slope) in itertools.product(ours[..., None], theirs):
        start = np.maximum(np.minimum(p0, p1), np.minimum(q0, q1))
        stop = np.maximum(np.minimum(np.maximum(p0, p1), np.maximum(q0, q1)), start)
        u, v = (py + (x - p0) * p_slope - qy - (x - q0) * q_slope for x in (start, stop))
        gap = np.where(u * v < 0, (u * u + v * v) / np.abs(u - v), np.abs(u + v)) / 2
        total += np.sign(p1 - p0) * np.sign(q1 - q0) * gap * (stop - start)
    common = np.abs(total) / 2
    union = our_area[:, None] + their_area - common
    return np.where(np.outer(our_area, their_area) > 0, common / union, 0).astype(a.dtype)


def suppress(
    boxes: Array,
    threshold: float,
    *,
    extra: int,
    eta: float = 1.0,
    labels: Array | None = None,
    limit: int = -1,
    keep_empty: bool = False,
) -> Array:
    """Greedy suppression: the places of the boxes that no earlier kept one of their label overlaps by over `threshold`.

    Each kept box multiplies its label's threshold by `eta` while that is above 0.5. Only the first `limit` are found,
    unless it is negative. Of empty boxes that touch only the first is kept, unless `keep_empty`.
    """
    labels = np.zeros(len(boxes), int) if labels is None else labels
    thresholds = np.full(labels.max(initial=0) + 1, threshold, boxes.dtype)
    kept: list[int] = []

    def rivalry(rows: Array, others: Array) -> Array:
        ratio = overlaps(boxes[rows], boxes[others], extra)
        if keep_empty:
            np.putmask(ratio, np.isnan(ratio), -np.inf)
        if len(thresholds) > 1:
            np.putmask(ratio, labels[rows, None] != labels[others], -np.inf)
        return ratio

    for start in range(0, len(boxes), BLOCK):
        block, earlier = np.arange(start, min(start + BLOCK, len(boxes))), np.array(kept, int)
        worst = rivalry(block, earlier[np.isin(labels[earlier], labels[block])]).max(1, initial=-np.inf)
        alive = worst <= thresholds[labels[block]]
        block, worst = block[alive], worst[alive]
        for place, (box, label, row) in enumerate(zip(block.tolist(), labels[block].tolist(), rivalry(block, block))):
            if len(kept) == limit:
                return np.array(kept, int)
            if worst[place] <= thresholds[label]:
                kept.append(box)
                np.maximum(worst, row, out=worst)
                if eta < 1 and thresholds[label] > 0.5:
                    thresholds[label] *= eta
    return np.array(kept, int)


def decoded(anchors: Array, deltas: Array, extra: int, most_growth: float = float("inf")) -> Array:
    extent = anchors[:, 2:] - anchors[:, :2] + extra
    centre = deltas[:, :2] * extent + (anchors[:, :2] + extent / 2)
    reach = np.exp(np.minimum(deltas[:, 2:], most_growth)) * extent / 2
    return np.hstack([centre - reach, centre + reach - extra])


def clipped(boxes: Array, height_and_width: Array, extra: int) -> Array:
    result: Array = np.maximum(np.minimum(boxes, height_and_width[[1, 0, 1, 0]] - extra), 0)
    return result
