"""Region proposals and their passage through a feature pyramid, on the host.

The boxes of all images are the rows of one tensor, and a vector says how many each image has.
"""

import math
from collections.abc import Sequence
from typing import Any

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..lazy import np
from ..limits import unrolled
from ..opdef import computes, fresh_size, opaque_tuple
from ..types import FLOATS, Array, DType, TensorType
from . import _unstable_sorts
from ._boxes import check_boxes, check_counts
from ._common import check_rank
from ._overlap import areas, clipped, decoded, spans, suppress

_MOST_GROWTH = math.log(1000 / 16)


def _latest_best(scores: Array) -> Array:
    """The order of descending scores, in which the later of two equal ones comes first."""
    return np.argsort(scores, kind="stable")[::-1]


def _proposal_types(
    scores: Value, deltas: Value, image: Value, fields: int, anchors: Value, variances: Value
) -> tuple[TensorType, ...]:
    check_rank(scores, 4)
    check_rank(image, 2)
    prim.check_dtype("a proposal", scores.dtype, FLOATS)
    images, count, height, width = scores.shape
    check_rank(deltas, 4)
    for size, wanted in zip(deltas.shape, (images, 4 * count, height, width)):
        prim.require_equal(size, wanted, f"the deltas {deltas.type} do not fit the scores {scores.type}")
    for x in anchors, variances:
        prim.require_equal(x.numel, 4 * count * height * width, f"{x.type} does not fit the scores {scores.type}")
    for size, least in zip(image.shape, (images, fields)):
        prim.require_at_least(size, least, f"{image.type} does not have {fields} numbers for each of {images} images")
    rows = fresh_size()
    return TensorType(scores.dtype, (rows, 4)), TensorType(scores.dtype, (rows, 1)), TensorType(DType.i32, (images,))


@opaque_tuple
def generate_proposals(
    scores: Value,
    bbox_deltas: Value,
    im_shape: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
    pixel_offset: bool = True,
) -> tuple[TensorType, ...]:
    """Decodes, clips and suppresses the best anchors, giving boxes, their scores and their numbers.

    An image that is left with no box gets one of zeros.
    """
    return _proposal_types(scores, bbox_deltas, im_shape, 2, anchors, variances)


@opaque_tuple
def legacy_generate_proposals(
    scores: Value,
    bbox_deltas: Value,
    im_info: Value,
    anchors: Value,
    variances: Value,
    *,
    pre_nms_top_n: int,
    post_nms_top_n: int,
    nms_thresh: float,
    min_size: float,
    eta: float,
) -> tuple[TensorType, ...]:
    """Like `generate_proposals`, with `min_size` measured before the scaling that `im_info[:, 2]` gives."""
    return _proposal_types(scores, bbox_deltas, im_info, 3, anchors, variances)


@computes(generate_proposals)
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
        places = _unstable_sorts.nth_element(values, pre_nms_top_n)[:-1] if is_cut else _unstable_sorts.sort(values)
        deltas = deltas.reshape(count, 4, -1)[places % count, :, places // count]
        boxes = clipped(decoded(anchors[places], variances[places] * deltas, extra, _MOST_GROWTH), image, extra)
        extents = (boxes[:, 2:] - boxes[:, :2]) / (image[2] if scaled else 1) + extra
        kept = np.flatnonzero((extents >= max(min_size, 1)).all(1))
        if nms_thresh > 0:
            kept = kept[_latest_best(values[places[kept]])]
            kept = kept[suppress(boxes[kept], nms_thresh, extra=extra, eta=eta, limit=post_nms_top_n or -1)]
        found.append(np.column_stack([boxes[kept], values[places[kept]]]) if len(kept) else np.zeros((1, 5)))
    rows = np.concatenate(found)
    return rows[:, :4], rows[:, 4:], np.array([*map(len, found[1:])])


@computes(legacy_generate_proposals)
def _legacy_generate_proposals(im_info: Array, **arguments: Any) -> Any:
    return _generate_proposals(im_shape=im_info, pixel_offset=True, scaled=True, **arguments)


def _images(counts: Array, rows: int) -> Array:
    """The image that each row belongs to."""
    return np.repeat(np.arange(len(counts)), [span.stop - span.start for span in spans(counts, rows)])


@opaque_tuple
def collect_fpn_proposals(
    multi_level_rois: Sequence[Value],
    multi_level_scores: Sequence[Value],
    multi_level_rois_num: Sequence[Value],
    *,
    post_nms_topn: int,
) -> tuple[TensorType, ...]:
    """The best boxes of all levels and of the whole batch, by image and then by score, and their numbers."""
    if not multi_level_rois or not len(multi_level_rois) == len(multi_level_scores) == len(multi_level_rois_num):
        raise IrtoolError("each level needs its boxes, its scores and their numbers")
    if post_nms_topn < 0:
        raise IrtoolError(f"cannot keep {post_nms_topn} boxes")
    images = multi_level_rois_num[0].numel
    for boxes, scores, counts in zip(multi_level_rois, multi_level_scores, multi_level_rois_num):
        check_boxes(boxes, 2)
        check_counts(counts)
        prim.require_equal(boxes.shape[0], scores.numel, f"the scores {scores.type} do not fit the boxes {boxes.type}")
        prim.require_equal(counts.numel, images, "the levels have different numbers of images")
    return TensorType(multi_level_rois[0].dtype, (fresh_size(), 4)), TensorType(DType.i32, (images,))


@computes(collect_fpn_proposals)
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


@opaque_tuple
def distribute_fpn_proposals(
    fpn_rois: Value,
    rois_num: Value,
    *,
    min_level: int,
    max_level: int,
    refer_level: int,
    refer_scale: int,
    pixel_offset: bool = True,
) -> tuple[TensorType, ...]:
    """Sends each box to the level that suits its size.

    The results are the boxes of each level, then their numbers, and then where each input lies among all those boxes.
    """
    check_boxes(fpn_rois, 2)
    check_counts(rois_num)
    if max_level < min_level:
        raise IrtoolError(f"there are no levels from {min_level} to {max_level}")
    levels = range(unrolled(max_level - min_level + 1, "levels"))
    boxes = [TensorType(fpn_rois.dtype, (fresh_size(), 4)) for _ in levels]
    return *boxes, *[TensorType(DType.i32, rois_num.shape)] * len(boxes), TensorType(DType.i32, (fpn_rois.shape[0], 1))


@computes(distribute_fpn_proposals)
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
