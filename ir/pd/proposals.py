"""Region proposals and their passage through a feature pyramid.

The boxes of all images are the rows of one tensor, and a vector says how many each image has.
"""

import math
from collections.abc import Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..limits import unrolled
from ..opdef import fresh_size, opaque_tuple
from ..types import FLOATS, DType, TensorType
from ._boxes import check_boxes, check_counts
from ._common import check_rank

# A proposal is at most e to this power times as wide or as high as its anchor.
MOST_GROWTH = math.log(1000 / 16)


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
