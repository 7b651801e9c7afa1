"""Non-maximum suppression, on the host.

A detection is a row of label, score and box. The ops return the detections of all images, the place of each among
the input's boxes, and how many each image has.
"""

from collections.abc import Callable, Iterable, Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..lazy import np
from ..opdef import computes, fresh_size, opaque, opaque_tuple
from ..sizes import Size
from ..types import FLOATS, Array, DType, TensorType
from . import _unstable_sorts
from ._boxes import check_boxes, check_counts
from ._common import check_rank
from ._overlap import BLOCK, areas, best, clipped, decoded, descending, overlaps, spans, suppress

# The labels, scores, boxes and places of one image's detections.
_Found = tuple[Array, Array, Array, Array]


def _check_scores(bboxes: Value, scores: Value, *sizes: tuple[Size, Size]) -> None:
    prim.check_dtype("suppression", bboxes.dtype, FLOATS)
    complaint = f"the scores {scores.type} do not fit the boxes {bboxes.type}"
    if scores.dtype is not bboxes.dtype:
        raise IrtoolError(complaint)
    for a, b in (bboxes.shape[0], scores.shape[0]), *sizes:
        prim.require_equal(a, b, complaint)


def _detection_types(bboxes: Value, images: Size) -> tuple[TensorType, ...]:
    count = fresh_size()
    rows = TensorType(bboxes.dtype, (count, bboxes.shape[2] + 2))
    return rows, TensorType(DType.i32, (count, 1)), TensorType(DType.i32, (images,))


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


@opaque
def nms(x: Value, *, threshold: float = 1.0) -> TensorType:
    """The places of the boxes that are kept, which must be sorted by score already."""
    check_boxes(x, 2)
    prim.check_dtype("suppression", x.dtype, FLOATS)
    return TensorType(DType.i64, (fresh_size(),))


@computes(nms)
def _nms(x: Array, threshold: float) -> Array:
    return suppress(np.where(areas(x, 0)[:, None] > 0, x, 0), threshold, extra=0, keep_empty=True)


@opaque_tuple
def multiclass_nms3(
    bboxes: Value,
    scores: Value,
    rois_num: Value | None = None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float = 0.3,
    normalized: bool = True,
    nms_eta: float = 1.0,
    background_label: int = 0,
) -> tuple[TensorType, ...]:
    """Suppresses within each class, and lists an image's detections by class.

    Either the classes share boxes or polygons `[N, M, 4 or more]`, with scores `[N, C, M]`, and are listed by score.
    Or they have their own boxes `[M, C, 4]`, with scores `[M, C]` and `rois_num`, and are listed by place.
    """
    if scores.rank == 2:
        if rois_num is None:
            raise IrtoolError("scores of rank 2 need the number of boxes in each image")
        check_boxes(bboxes, 3)
        check_counts(rois_num)
        _check_scores(bboxes, scores, (bboxes.shape[1], scores.shape[1]))
        return _detection_types(bboxes, rois_num.numel)
    check_rank(bboxes, 3)
    check_rank(scores, 3)
    _check_scores(bboxes, scores, (bboxes.shape[1], scores.shape[2]))
    return _detection_types(bboxes, scores.shape[0])


@computes(multiclass_nms3)
def _multiclass_nms3(
    bboxes: Array,
    scores: Array,
    rois_num: "Array | None",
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


@opaque_tuple
def matrix_nms(
    bboxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float = 0.0,
    use_gaussian: bool = False,
    gaussian_sigma: float = 2.0,
    background_label: int = 0,
    normalized: bool = True,
) -> tuple[TensorType, ...]:
    """Lowers the score of a box that better ones of its class overlap, and lists an image's detections by score."""
    check_boxes(bboxes, 3)
    check_rank(scores, 3)
    _check_scores(bboxes, scores, (bboxes.shape[1], scores.shape[2]))
    return _detection_types(bboxes, scores.shape[0])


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


@computes(matrix_nms)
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
        return places[_unstable_sorts.partial_sort(values[places], count)]

    def detect(image: int, boxes: Array, table: Array) -> _Found:
        labels, places = _by_class(table, background_label, lambda row: best_of(row, score_threshold, nms_top_k))
        values = table[labels, places]
        for span in spans(np.bincount(labels), len(labels)):
            values[span] *= _decays(boxes[places[span]], int(not normalized), gaussian_sigma if use_gaussian else None)
        kept = best_of(values, post_threshold, keep_top_k)
        return labels[kept], values[kept], boxes[places[kept]], image * len(boxes) + places[kept]

    return _detections(map(detect, range(len(scores)), bboxes, scores), 4)


@opaque_tuple
def retinanet_detection_output(
    bboxes: Sequence[Value],
    scores: Sequence[Value],
    anchors: Sequence[Value],
    im_info: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    nms_threshold: float,
    nms_eta: float,
    keep_top_k: int,
) -> tuple[TensorType, ...]:
    """Decodes the best of each level, `[N, M, 4]` with scores `[N, M, C]`, and suppresses them together.

    Labels count from 1. It returns the detections, by score, and how many each image has.
    """
    if not bboxes or not len(bboxes) == len(scores) == len(anchors):
        raise IrtoolError("each level needs its boxes, its scores and its anchors")
    check_rank(im_info, 2)
    prim.require_equal(im_info.shape[1], 3, f"{im_info.type} is not a height, a width and a scale for each image")
    for deltas, table, priors in zip(bboxes, scores, anchors):
        check_boxes(deltas, 3)
        check_boxes(priors, 2)
        check_rank(table, 3)
        pairs = (priors.shape[0], table.shape[1]), (im_info.shape[0], table.shape[0])
        _check_scores(deltas, table, (deltas.shape[1], table.shape[1]), *pairs)
    return _detection_types(bboxes[0], im_info.shape[0])[::2]


@computes(retinanet_detection_output)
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
