"""Non-maximum suppression.

A detection is a row of label, score and box. The ops return the detections of all images, the place of each among
the input's boxes, and how many each image has.
"""

from collections.abc import Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..opdef import fresh_size, opaque, opaque_tuple
from ..sizes import Size
from ..types import FLOATS, DType, TensorType
from ._boxes import check_boxes, check_counts
from ._common import check_rank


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


@opaque
def nms(x: Value, *, threshold: float = 1.0) -> TensorType:
    """The places of the boxes that are kept, which must be sorted by score already."""
    check_boxes(x, 2)
    prim.check_dtype("suppression", x.dtype, FLOATS)
    return TensorType(DType.i64, (fresh_size(),))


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
