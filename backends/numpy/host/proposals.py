"""Region proposals, and their passage through a feature pyramid."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ....ir import pd
from ....ir.opdef import computes
from ....ir.pd.proposals import MOST_GROWTH
from ....ir.types import Array
from . import unstable_sorts
from .overlap import areas, clipped, decoded, spans, suppress


def _latest_best(scores: Array) -> Array:
    """The order of descending scores, in which the later of two equal ones comes first."""
    return np.argsort(scores, kind="stable")[::-1]


@computes(pd.generate_proposals)
def _generate_proposals(
    scores: Array,
    bbox_deltas: Array,
    im_shape: Array,
    anchors: Array,
    variances: Array,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool,
    scaled: bool = False,
) -> tuple[Array, ...]:
    extra, anchors, variances = int(pixel_offset), anchors.reshape(-1, 4), variances.reshape(-1, 4)
    found = [np.empty((0, 5))]
    for table, deltas, image in zip(scores, bbox_deltas, im_shape):
        count, values = len(table), table.transpose(1, 2, 0).ravel()
        is_cut = 0 < pre_nms_top_n < len(values)
        places = unstable_sorts.nth_element(values, pre_nms_top_n)[:-1] if is_cut else unstable_sorts.sort(values)
        deltas = deltas.reshape(count, 4, -1)[places % count, :, places // count]
        boxes = clipped(decoded(anchors[places], variances[places] * deltas, extra, MOST_GROWTH), image, extra)
        extents = (boxes[:, 2:] - boxes[:, :2]) / (image[2] if scaled else 1) + extra
        kept = np.flatnonzero((extents >= max(min_size, 1)).all(1))
        if nms_thresh > 0:
            kept = kept[_latest_best(values[places[kept]])]
            kept = kept[suppress(boxes[kept], nms_thresh, extra=extra, eta=eta, limit=post_nms_top_n or -1)]
        found.append(np.column_stack([boxes[kept], values[places[kept]]]) if len(kept) else np.zeros((1, 5)))
    rows = np.concatenate(found)
    return rows[:, :4], rows[:, 4:], np.array([*map(len, found[1:])])


@computes(pd.legacy_generate_proposals)
def _legacy_generate_proposals(im_info: Array, **arguments: Any) -> Any:
    return _generate_proposals(im_shape=im_info, pixel_offset=True, scaled=True, **arguments)


def _images(counts: Array, rows: int) -> Array:
    """The image that each row belongs to."""
    return np.repeat(np.arange(len(counts)), [span.stop - span.start for span in spans(counts, rows)])


@computes(pd.collect_fpn_proposals)
def _collect_fpn_proposals(
    multi_level_rois: Sequence[Array],
    multi_level_scores: Sequence[Array],
    multi_level_rois_num: Sequence[Array],
    post_nms_topn: int,
) -> tuple[Array, ...]:
    images = np.concatenate([*map(_images, multi_level_rois_num, map(len, multi_level_rois))])
    kept = _latest_best(np.concatenate(multi_level_scores, axis=None))[:post_nms_topn]
    kept = kept[np.argsort(images[kept], kind="stable")]
    return np.concatenate(multi_level_rois)[kept], np.bincount(images[kept], minlength=len(multi_level_rois_num[0]))


@computes(pd.distribute_fpn_proposals)
def _distribute_fpn_proposals(
    fpn_rois: Array,
    rois_num: Array,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool,
) -> tuple[Array, ...]:
    images, side = _images(rois_num, len(fpn_rois)), np.sqrt(areas(fpn_rois, int(pixel_offset)))
    levels = np.floor(np.log2(side / refer_scale + 1e-6) + refer_level)
    levels = np.fmin(np.fmax(levels, min_level), max_level)
    members = [np.flatnonzero(levels == level) for level in range(min_level, max_level + 1)]
    counts = [np.bincount(images[places], minlength=len(rois_num)) for places in members]
    return *(fpn_rois[places] for places in members), *counts, np.argsort(np.concatenate(members))[:, None]
