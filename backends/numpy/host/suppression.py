"""Non-maximum suppression."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ....ir import pd
from ....ir.errors import IrtoolError
from ....ir.opdef import computes
from ....ir.types import Array
from . import unstable_sorts
from .overlap import BLOCK, areas, best, clipped, decoded, descending, overlaps, spans, suppress

# The labels, scores, boxes and places of one image's detections.
_Found = tuple[Array, Array, Array, Array]


def _detections(images: Iterable[_Found], width: int) -> tuple[Array, Array, Array]:
    rows, places = [np.empty((0, width + 2))], [np.empty(0, int)]
    for labels, scores, boxes, place in images:
        rows.append(np.column_stack([labels, scores, boxes]))
        places.append(place)
    return np.concatenate(rows), np.concatenate(places)[:, None], np.array([*map(len, rows[1:])])


def _by_class(scores: Array, background: int, choose: Callable[[Array], Array]) -> tuple[Array, Array]:
    """The labels and the places of what `choose` takes from each row of `scores`."""
    chosen = [np.empty(0, int) if label == background else choose(row) for label, row in enumerate(scores)]
    return np.repeat(np.arange(len(scores)), [*map(len, chosen)]), np.concatenate([np.empty(0, int), *chosen])


@computes(pd.nms)
def _nms(x: Array, threshold: float) -> Array:
    return suppress(np.where(areas(x, 0)[:, None] > 0, x, 0), threshold, extra=0, keep_empty=True)


@computes(pd.multiclass_nms3)
def _multiclass_nms3(
    bboxes: Array,
    scores: Array,
    rois_num: Array | None,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> tuple[Array, ...]:
    if (width := bboxes.shape[2]) not in (4, 8, 16, 24, 32):
        raise IrtoolError(f"a box or polygon has 4, 8, 16, 24 or 32 numbers, not {width}")
    listed = bboxes.reshape(-1, width)

    def detect(table: Array, first: int) -> _Found:
        labels, places = _by_class(table, background_label, lambda row: best(row, score_threshold, nms_top_k))
        values = table[labels, places]
        places = first + places if scores.ndim == 3 else (first + places) * len(table) + labels
        # A box's fate depends only on better ones, so going by score may stop as soon as enough are kept.
        order = descending(values) if 0 <= keep_top_k < len(values) else np.arange(len(values))
        boxes, extra = listed[places[order]], int(not normalized)
        kept = order[suppress(boxes, nms_threshold, extra=extra, eta=nms_eta, labels=labels[order], limit=keep_top_k)]
        kept = np.sort(kept) if scores.ndim == 3 else kept[np.lexsort([places[kept], labels[kept]])]
        return labels[kept], values[kept], listed[places[kept]], places[kept]

    if scores.ndim == 3:
        return _detections((detect(table, image * bboxes.shape[1]) for image, table in enumerate(scores)), width)
    assert rois_num is not None
    return _detections((detect(scores[span].T, span.start) for span in spans(rois_num, len(scores))), width)


def _decays(boxes: Array, extra: int, sigma: float | None) -> Array:
    """What the score of each box is multiplied by, given boxes of one class from the best to the worst."""
    worst, decays = np.zeros(len(boxes), boxes.dtype), np.ones(len(boxes), boxes.dtype)
    for start in range(0, len(boxes), BLOCK):
        block, known = slice(start, start + BLOCK), slice(start + BLOCK)
        ratio = overlaps(boxes[block], boxes[known], extra)
        earlier = np.tri(len(ratio), ratio.shape[1], start - 1, dtype=bool)
        worst[block] = np.fmax.reduce(ratio, 1, initial=0, where=earlier)
        decay = (1 - ratio) / (1 - worst[known]) if sigma is None else np.exp((worst[known] ** 2 - ratio**2) * sigma)
        decays[block] = np.fmin.reduce(decay, 1, initial=1, where=earlier)
    return decays


@computes(pd.matrix_nms)
def _matrix_nms(
    bboxes: Array,
    scores: Array,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> tuple[Array, ...]:
    def best_of(values: Array, threshold: float, count: int) -> Array:
        places = np.flatnonzero(values > threshold)
        return places[unstable_sorts.partial_sort(values[places], count)]

    def detect(image: int, boxes: Array, table: Array) -> _Found:
        labels, places = _by_class(table, background_label, lambda row: best_of(row, score_threshold, nms_top_k))
        values = table[labels, places]
        for span in spans(np.bincount(labels), len(labels)):
            values[span] *= _decays(boxes[places[span]], int(not normalized), gaussian_sigma if use_gaussian else None)
        kept = best_of(values, post_threshold, keep_top_k)
        return labels[kept], values[kept], boxes[places[kept]], image * len(boxes) + places[kept]

    return _detections(map(detect, range(len(scores)), bboxes, scores), 4)


@computes(pd.retinanet_detection_output)
def _retinanet_detection_output(
    bboxes: Sequence[Array],
    scores: Sequence[Array],
    anchors: Sequence[Array],
    im_info: Array,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float,
    nms_eta: float,
    keep_top_k: int,
) -> tuple[Array, ...]:
    def candidates(image: int, level: int) -> tuple[Array, Array, Array]:
        table, (*extent, scale) = scores[level][image], im_info[image]
        chosen = best(table.ravel(), score_threshold if level < len(scores) - 1 else 0, nms_top_k)
        places, labels = np.divmod(chosen, table.shape[1])
        boxes = decoded(anchors[level][places], bboxes[level][image, places], 1) / scale
        return labels, table[places, labels], clipped(boxes, np.floor(np.array(extent) / scale + 0.5), 1)

    def detect(image: int) -> _Found:
        labels, values, boxes = map(np.concatenate, zip(*(candidates(image, level) for level in range(len(scores)))))
        order = np.lexsort([labels, -values])
        kept = order[
            suppress(boxes[order], nms_threshold, extra=1, eta=nms_eta, labels=labels[order], limit=keep_top_k)
        ]
        return labels[kept] + 1, values[kept], boxes[kept], kept

    return _detections(map(detect, range(len(im_info))), 4)[::2]
