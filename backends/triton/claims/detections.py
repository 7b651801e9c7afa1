"""Non-maximum suppression, lowered to sorts, the suppression kernels and primitives.

A box is known by its source, which is its place in one table `[source, 4]` of the boxes of all images.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

from ....ir import pd, prim, sizes
from ....ir.core import Value
from ....ir.pd._boxes import columns
from ....ir.pd._common import positions
from ....ir.pd._places import flattened
from ....ir.sizes import Size
from ....ir.types import DType
from . import boxes
from .boxes import EMPTY, looked_up, picked
from .table import CLAIMS


class _Candidates(NamedTuple):
    """Each is `[row, candidate]`. A row is a class of an image, or later an image."""

    scores: Value
    sources: Value
    labels: Value

    def at(self, places: Value) -> "_Candidates":
        return _Candidates(*(picked(x, places) for x in self))

    def best(self, limit: int) -> "_Candidates":
        return self.at(boxes.best(self.scores, limit)[1])

    def by_image(self, images: Size, classes: Size) -> "_Candidates":
        return _Candidates(*(prim.reshape(x, shape=(images, classes * x.shape[1])) for x in self))


def _by_class(scores: Value, sources: Value, background: int) -> _Candidates:
    """From `scores[image, class, box]`, to which `sources` broadcast."""
    labels = positions(scores.shape[1], 1, 3)
    if background >= 0:
        scores = prim.where(prim.eq(labels, background), EMPTY, scores)
    return _Candidates(*(flattened(prim.broadcast(x, shape=scores.shape), 2) for x in (scores, sources, labels)))


def _shared_sources(images: Size, count: Size) -> Value:
    return positions(images, 0, 3) * count + positions(count, 2, 3)


def _suppressed(found: _Candidates, table: Value, limit: int, **options: object) -> _Candidates:
    most = boxes.at_most(limit, found.scores.shape[1])
    kept = boxes.suppress(looked_up(table, found.sources), found.scores > EMPTY, most=most, **options)
    found = found.at(kept)
    return found._replace(scores=prim.where(kept < 0, EMPTY, found.scores))


def _detections(found: _Candidates, table: Value) -> tuple[Value, Value, Value]:
    """The rows of label, score and box; their sources; and how many each image has."""

    def column(x: Value) -> Value:
        return prim.reshape(x, shape=(*x.shape, 1))

    labels = prim.cast(found.labels, dtype=table.dtype)
    rows = prim.concat([column(labels), column(found.scores), looked_up(table, found.sources)], axis=2)
    counts = boxes.count_of(found.scores > EMPTY)
    rows, sources = boxes.listed(counts, [rows, column(found.sources)])
    return rows, sources, counts


@CLAIMS.lowers(pd.nms)
def _nms(x: Value, *, threshold: float) -> Value | None:
    if not boxes.is_supported(x):
        return None
    count = x.shape[0]
    solid = prim.reshape(prim.where(boxes.areas(x, 0) > 0, x, 0), shape=(1, count, 4))
    everything = prim.full(True, shape=(1, count), dtype=DType.bool)
    kept = boxes.suppress(solid, everything, most=count, threshold=threshold, extra=0, eta=1.0, keep_empty=True)
    return boxes.listed(boxes.count_of(kept >= 0), [prim.cast(kept, dtype=DType.i64)])[0]


@CLAIMS.lowers(pd.multiclass_nms3)
def _multiclass_nms3(
    bboxes: Value,
    scores: Value,
    rois_num: Value | None,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    nms_threshold: float,
    normalized: bool,
    nms_eta: float,
    background_label: int,
) -> tuple[Value, ...] | None:
    if not boxes.is_supported(bboxes, scores) or bboxes.shape[2] != 4 or 0 in (nms_top_k, keep_top_k):
        return None
    table, shares_boxes = flattened(bboxes, 2), scores.rank == 3
    if shares_boxes:
        images, classes, count = scores.shape
        sources = _shared_sources(images, count)
    else:
        assert rois_num is not None
        images, (count, classes) = rois_num.numel, scores.shape
        is_own = prim.eq(boxes.checked_owners(rois_num, count), positions(images, 0, 3))
        scores = prim.where(is_own, prim.transpose(scores, perm=(1, 0)), EMPTY)
        sources = positions(count, 2, 3) * classes + positions(classes, 1, 3)
    found = _by_class(boxes.above(scores, score_threshold), sources, background_label).best(nms_top_k)
    found = _suppressed(found, table, keep_top_k, threshold=nms_threshold, extra=int(not normalized), eta=nms_eta)
    found = found.by_image(images, classes)
    if keep_top_k > 0:
        found = found.best(keep_top_k)
    # They are listed by class. Within one they are in order of score already, which a stable sort keeps.
    keys = found.labels if shares_boxes else found.labels * count + found.sources // classes
    keys = prim.where(found.scores > EMPTY, keys, DType.i32.limits[1])
    return _detections(found.at(boxes.order_of(keys, keys.shape[1], descending=False)), table)


@CLAIMS.lowers(pd.matrix_nms)
def _matrix_nms(
    bboxes: Value,
    scores: Value,
    *,
    score_threshold: float,
    nms_top_k: int,
    keep_top_k: int,
    post_threshold: float,
    use_gaussian: bool,
    gaussian_sigma: float,
    background_label: int,
    normalized: bool,
) -> tuple[Value, ...] | None:
    if not boxes.is_supported(bboxes, scores) or 0 in (nms_top_k, keep_top_k):
        return None
    table, (images, classes, count) = flattened(bboxes, 2), scores.shape
    found = _by_class(boxes.above(scores, score_threshold), _shared_sources(images, count), background_label)
    found = found.best(nms_top_k)
    eligible, sigma = found.scores > EMPTY, gaussian_sigma if use_gaussian else None
    decays = boxes.decays(looked_up(table, found.sources), eligible, extra=int(not normalized), sigma=sigma)
    found = found._replace(scores=boxes.above(found.scores * decays, post_threshold))
    return _detections(found.by_image(images, classes).best(keep_top_k), table)


@CLAIMS.lowers(pd.retinanet_detection_output)
def _retinanet_detection_output(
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
) -> tuple[Value, ...] | None:
    if not boxes.is_supported(*bboxes, *scores, *anchors, im_info) or 0 in (nms_top_k, keep_top_k):
        return None
    images, levels = im_info.shape[0], []
    for level, (deltas, table, priors) in enumerate(zip(bboxes, scores, anchors)):
        _, count, classes = table.shape
        passing = boxes.above(table, score_threshold if level < len(scores) - 1 else 0)
        values, chosen = boxes.best(prim.reshape(passing, shape=(images, count * classes)), nms_top_k)
        places = chosen // classes
        levels.append((values, chosen % classes, boxes.decoded(looked_up(priors, places), picked(deltas, places), 1)))
    values, labels, decoded = (prim.concat(parts, axis=1) for parts in zip(*levels))
    extent = prim.floor(columns(im_info, 0, 2) / columns(im_info, 2) + 0.5)
    table = flattened(boxes.clipped(decoded / boxes.field(im_info, 2), extent, 1), 2)
    classes, count = functools.reduce(sizes.maximum, (each.shape[2] for each in scores)), values.shape[1]
    values, labels = (prim.reshape(x, shape=(images, 1, count)) for x in (values, labels))
    by_class = prim.where(prim.eq(labels, positions(classes, 1, 3)), values, EMPTY)
    found = _by_class(by_class, _shared_sources(images, count), background=-1).best(-1)
    found = _suppressed(found, table, keep_top_k, threshold=nms_threshold, extra=1, eta=nms_eta)
    found = found.by_image(images, classes).best(keep_top_k)
    return _detections(found._replace(labels=found.labels + 1), table)[::2]
