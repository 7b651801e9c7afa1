"""The loss of YOLOv3. A box is its centre and its size, as shares of the image."""

from collections.abc import Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ..types import DType
from ._boxes import check_boxes, columns
from ._common import check_rank, positions
from .activation import sigmoid
from .checks import assert_
from .elementwise import share_data
from .losses import sigmoid_cross_entropy_with_logits
from .reduction import argmax, sum

_LEAST_SIDE, _LEAST_SCORE, _MOST_SMOOTHING = 1e-6, 1e-5, 1 / 40
# What a cell predicts for an anchor: a centre, a size, that there is an object, and then each class.
_CENTRE, _SIZE, _OBJECT, _CLASSES = 0, 2, 4, 5


@composite
def yolo_loss(
    x: Value,
    gt_box: Value,
    gt_label: Value,
    gt_score: Value | None,
    *,
    anchors: Sequence[int] = (),
    anchor_mask: Sequence[int] = (),
    class_num: int = 1,
    ignore_thresh: float = 0.7,
    downsample_ratio: int = 32,
    use_label_smooth: bool = True,
    scale_x_y: float = 1.0,
) -> tuple[Value, Value, Value]:
    """The loss of each image, the target of each prediction's objectness, and each true box's place in `anchor_mask`.

    -1 marks a prediction that is ignored, and a true box that is padding or belongs to another level's anchor.
    """
    check_rank(x, 4)
    check_boxes(gt_box, 3)
    if not anchor_mask or len(anchors) % 2 or not all(0 <= each < len(anchors) // 2 for each in anchor_mask):
        raise IrtoolError(f"anchor_mask={list(anchor_mask)} does not choose among the anchors {list(anchors)}")
    images, channels, rows, width = x.shape
    side = prim.require_equal(rows, width, f"the grid of {x.type} is not square")
    depth, cells = _CLASSES + class_num, len(anchor_mask) * side * side
    prim.require_equal(channels, len(anchor_mask) * depth, f"{x.type} does not have {depth} channels for each anchor")
    by_anchor = prim.reshape(x, shape=(images, len(anchor_mask), depth, side, side))
    predictions = prim.move_axis(by_anchor, 2, -1)
    pixels = prim.full(downsample_ratio * side, shape=(), dtype=x.dtype)
    priors = prim.constant(anchors, shape=(len(anchors) // 2, 2), dtype=x.dtype) / pixels

    gt_box = share_data(gt_box)
    centres, extents = columns(gt_box, 0, 2), columns(gt_box, 2, 2)
    is_real = prim.reduce_min(extents, axes=(2,)) >= _LEAST_SIDE
    per_box = (images, gt_box.shape[1], 1)
    score = prim.full(1, shape=per_box, dtype=x.dtype) if gt_score is None else prim.reshape(gt_score, shape=per_box)

    # Each true box belongs to the anchor that has the most similar size, in the cell of its centre.
    best = argmax(_overlaps(0.0, _for_each_other(extents), 0.0, priors), 2, keepdims=True, dtype=DType.i32)
    places = [anchor_mask.index(each) if each in anchor_mask else -1 for each in range(len(anchors) // 2)]
    place = prim.where(
        is_real, prim.take(prim.constant(places, shape=[len(places)], dtype=DType.i32), best, axis=0), -1
    )
    is_matched = place >= 0
    spot = prim.where(is_matched, centres * side, 0)
    assert_((spot > -1) & (spot < side), message="the centre of a true box is outside the image")
    corner = prim.convert(spot, DType.i32)
    cell = positions(images, 0, 3) * cells + (place * side + columns(corner, 1)) * side + columns(corner, 0)
    cell = prim.reshape(prim.where(is_matched, cell, images * cells), shape=per_box[:2])  # the others share a spare one

    table = prim.pad(prim.reshape(predictions, shape=(images * cells, depth)), axis=0, before=0, after=1)
    chosen = prim.take(table, cell, axis=0)
    prior = prim.take(priors, prim.reshape(best, shape=per_box[:2]), axis=0)
    error = columns(chosen, _SIZE, 2) - prim.log(prim.where(is_matched, extents / prior, 1))
    of_box = _cross_entropy(columns(chosen, _CENTRE, 2), spot - prim.trunc(spot)) + prim.where(error > 0, error, -error)
    of_box = prim.reduce_sum(of_box, axes=(2,)) * (2.0 - _area(extents))
    smoothing = min(1 / class_num, _MOST_SMOOTHING) if use_label_smooth else 0.0
    is_class = prim.eq(prim.reshape(prim.convert(gt_label, DType.i32), shape=per_box), positions(class_num, 0, 1))
    classes = prim.convert(is_class, x.dtype) * (1 - 2 * smoothing) + smoothing
    of_class = prim.reduce_sum(_cross_entropy(columns(chosen, _CLASSES, class_num), classes), axes=(2,))
    of_boxes = sum(prim.where(is_matched, (of_box + of_class) * share_data(score), 0), [1, 2])

    # A prediction that overlaps a true box well is not punished for it.
    own_priors = prim.take(priors, prim.constant(anchor_mask, shape=[len(anchor_mask), 1, 1], dtype=DType.i32), axis=0)
    overlaps = _overlaps_with(_boxes(predictions, own_priors, scale_x_y), gt_box, is_real)
    targets = prim.where(overlaps > ignore_thresh, prim.full(-1, shape=(), dtype=x.dtype), 0)
    targets = prim.pad(prim.reshape(targets, shape=(images * cells,)), axis=0, before=0, after=1)
    targets = prim.scatter(targets, cell, prim.reshape(score, shape=per_box[:2]), axis=0, combine="set")
    targets = prim.reshape(prim.slice(targets, axis=0, start=0, size=images * cells), shape=predictions.shape[:-1])
    targets = share_data(targets)
    is_object = targets > _LEAST_SCORE
    objectness = prim.reshape(columns(predictions, _OBJECT), shape=targets.shape)
    weights = prim.where(is_object, targets, prim.convert(targets > -0.5, x.dtype))
    of_objects = sum(_cross_entropy(objectness, prim.convert(is_object, x.dtype)) * weights, [1, 2, 3])
    return of_boxes + of_objects, targets, prim.reshape(place, shape=per_box[:2])


def _cross_entropy(logits: Value, targets: Value) -> Value:
    return sigmoid_cross_entropy_with_logits(logits, targets, None)


def _area(extents: Value) -> Value:
    return columns(extents, 0) * columns(extents, 1)


def _for_each_other(x: Value) -> Value:
    """With a new axis before the last, along which the boxes to compare with lie."""
    return prim.reshape(x, shape=(*x.shape[:-1], 1, x.shape[-1]))


def _overlaps(centre: Value | float, extents: Value, other_centre: Value | float, other_extents: Value) -> Value:
    """The intersection over the union. The last axis, which holds the two directions, is dropped."""
    low = prim.maximum(centre - extents * 0.5, other_centre - other_extents * 0.5)
    high = prim.minimum(centre + extents * 0.5, other_centre + other_extents * 0.5)
    shared = _area(prim.maximum(high - low, 0))
    ratio = shared / (_area(extents) + _area(other_extents) - shared)
    return prim.reshape(ratio, shape=ratio.shape[:-1])


def _boxes(predictions: Value, priors: Value, scale_x_y: float) -> Value:
    """`[image, prediction, 4]`, from `[image, anchor, row, column, channel]`."""
    images, anchors, side, _, _ = predictions.shape
    across, down = (prim.iota(shape=(side, side, 1), axis=axis, dtype=predictions.dtype) for axis in (1, 0))
    offsets = sigmoid(columns(predictions, _CENTRE, 2)) * scale_x_y - (scale_x_y - 1) / 2
    centres = (prim.concat([across, down], axis=2) + offsets) / side
    extents = prim.exp(columns(predictions, _SIZE, 2)) * priors
    return prim.reshape(prim.concat([centres, extents], axis=4), shape=(images, anchors * side * side, 4))


def _overlaps_with(boxes: Value, truths: Value, is_real: Value) -> Value:
    """For each box, its largest overlap with a true box of its image."""
    images, count, _ = truths.shape
    boxes, truths = _for_each_other(boxes), prim.reshape(truths, shape=(images, 1, count, 4))
    overlaps = _overlaps(columns(boxes, 0, 2), columns(boxes, 2, 2), columns(truths, 0, 2), columns(truths, 2, 2))
    counts = prim.reshape(is_real, shape=(images, 1, count)) & (overlaps > 0)
    return prim.reduce_max(prim.where(counts, overlaps, 0), axes=(2,))
