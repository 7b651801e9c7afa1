"""Boxes, suppression, proposals and pooling over regions."""

from typing import Any

import numpy as np

from .cases import Array, Case, Draw, Tensor, draws, fixed

_VARIANCES = [0.1, 0.1, 0.2, 0.2]


def _boxes(d: Draw, *shape: int) -> Array:
    low = d.unit(*shape, 2) * 14
    boxes = np.concatenate([low, low + d.unit(*shape, 2) * 20], -1)
    return boxes.round() if d.flag() else boxes


def _scores(d: Draw, *shape: int) -> Array:
    return d.unit(*shape).round(d.pick(7, 1))


def _image_info(d: Draw, batch: int) -> Array:
    return np.array([[*d.integers(15, 40, 2), d.pick(1, 0.8, 2)] for _ in range(batch)], "float32")


def _divided(d: Draw, slot: str, rows: Array, offsets: list[int], counts: str = "RoisNum") -> dict[str, Any]:
    """Rows that belong to several images, by their LoD or by a vector of counts."""
    if counts and d.flag():
        return {slot: rows, counts: np.diff(offsets).astype("int32")}
    return {slot: Tensor(rows, levels=[offsets])}


@draws("prior_box density_prior_box anchor_generator")
def priors(d: Draw) -> Case:
    sizes, ratios = [d.number(3, 12) for _ in range(d.integer(1, 2))], [d.pick(2.0, 1.0, 0.5, 3.0) for _ in range(2)]
    common = {"Input": d.real(1, 1, *d.integers(1, 4, 2)), "variances": _VARIANCES, **d.some(offset=d.number(0, 1))}
    if d.type == "anchor_generator":
        stride = d.some(stride=[d.number(4, 16), d.number(4, 16)])
        return d.case(
            "Anchors Variances", common, stride, anchor_sizes=[4 * size for size in sizes], aspect_ratios=ratios
        )
    common |= {"Image": d.real(1, 1, *d.integers(16, 40, 2)), **d.some(clip=d.flag(), step_w=8.0, step_h=6.0)}
    if d.type == "density_prior_box":
        dense = {"fixed_sizes": sizes, "fixed_ratios": ratios, "densities": d.integers(1, 3, len(sizes))}
        return d.case("Boxes Variances", common, dense, **d.some(flatten_to_2d=d.flag()))
    options = d.some(max_sizes=[2 * size for size in sizes], flip=d.flag(), min_max_aspect_ratios_order=d.flag())
    return d.case("Boxes Variances", common, options, min_sizes=sizes, aspect_ratios=ratios)


@draws("box_coder")
def box_coder(d: Draw) -> Case:
    (count, others), axis = d.integers(1, 4, 2), d.integer(0, 1)
    given = {"PriorBox": _boxes(d, count), **d.some(box_normalized=False)}
    given |= d.pick({}, {"variance": _VARIANCES}, {"PriorBoxVar": d.unit(count, 4)})
    if d.flag():
        return d.case("OutputBox", given, TargetBox=_boxes(d, others))
    deltas = d.real(*[others, count][:: -1 if axis else 1], 4)
    return d.case("OutputBox", given, TargetBox=deltas, code_type="decode_center_size", axis=axis)


@draws("box_clip iou_similarity polygon_box_transform box_decoder_and_assign")
def box_arithmetic(d: Draw) -> Case:
    offsets, classes = d.offsets(), d.integer(1, 3)
    boxes = _boxes(d, offsets[-1])
    assigned = {"PriorBoxVar": d.unit(4), "TargetBox": d.real(len(boxes), 4 * classes), "box_clip": d.number(0.5, 4)}
    return {
        "box_clip": d.case(
            "Output", Input=Tensor(boxes - 3, levels=[offsets]), ImInfo=_image_info(d, len(offsets) - 1)
        ),
        "iou_similarity": d.case(X=boxes, Y=_boxes(d, classes), **d.some(box_normalized=d.flag())),
        "polygon_box_transform": d.case("Output", Input=d.real(2, 2 * classes, *d.integers(1, 4, 2))),
        "box_decoder_and_assign": d.case(
            "DecodeBox OutputAssignBox", assigned, PriorBox=boxes, BoxScore=_scores(d, len(boxes), classes)
        ),
    }[d.type]


@draws("yolo_box")
def yolo_box(d: Draw) -> Case:
    (batch, anchors, classes), aware = d.integers(1, 3, 3), d.flag()
    x = d.real(batch, anchors * (5 + classes + aware), *d.integers(1, 4, 2))
    if aware:  # a product of powers that is exactly at the threshold falls to either side by rounding
        x += d.unit(*x.shape) / 100
    options = d.some(clip_bbox=d.flag(), downsample_ratio=8, scale_x_y=d.number(1, 2), iou_aware_factor=d.number(0, 1))
    return d.case(
        "Boxes Scores", options, X=x, ImgSize=d.whole(20, 90, batch, 2, dtype="int32"), class_num=classes,
        anchors=d.integers(4, 40, 2 * anchors), conf_thresh=d.number(0, 0.8), iou_aware=aware,
    )  # fmt: skip


@draws("nms")
def nms(d: Draw) -> Case:
    return d.case("KeepBoxesIdxs", Boxes=_boxes(d, d.integer(1, 30)), iou_threshold=d.number(0, 1))


@draws("multiclass_nms multiclass_nms2 multiclass_nms3 matrix_nms")
def suppression(d: Draw) -> Case:
    offsets, classes, count = d.offsets(0), d.integer(1, 3), d.integer(1, 25)
    limits = {name: d.pick(-1, 1, 3, 8) for name in ("nms_top_k", "keep_top_k")}
    options = {"score_threshold": d.number(0, 1), **d.some(background_label=d.integer(-1, 1), normalized=d.flag())}
    given = {"BBoxes": _boxes(d, len(offsets) - 1, count), "Scores": _scores(d, len(offsets) - 1, classes, count)}
    if d.type == "matrix_nms":
        decay = d.some(post_threshold=d.number(0, 0.6), use_gaussian=d.flag(), gaussian_sigma=d.number(0.5, 3))
        return d.case("Out Index RoisNum", given, limits, options, decay)
    if offsets[-1] and d.flag():
        given = {"Scores": _scores(d, offsets[-1], classes)}
        given |= _divided(d, "BBoxes", _boxes(d, offsets[-1], classes), offsets, "RoisNum" * d.type.endswith("3"))
    outputs = {"multiclass_nms": "Out", "multiclass_nms2": "Out Index"}.get(d.type, "Out Index NmsRoisNum")
    return d.case(outputs, given, limits, options, **d.some(nms_threshold=d.number(0, 1), nms_eta=d.number(0.5, 1)))


@draws("generate_proposals generate_proposals_v2")
def proposals(d: Draw) -> Case:
    batch, anchors, *size = d.integers(1, 3, 4)
    info = _image_info(d, batch)
    image = {"ImShape": info[:, :2], **d.some(pixel_offset=d.flag())} if d.type.endswith("v2") else {"ImInfo": info}
    return d.case(
        "RpnRois RpnRoiProbs RpnRoisNum", image, Scores=_scores(d, batch, anchors, *size),
        BboxDeltas=d.real(batch, 4 * anchors, *size), Anchors=_boxes(d, *size, anchors),
        Variances=d.unit(*size, anchors, 4), pre_nms_topN=d.integer(0, 20), post_nms_topN=d.integer(0, 9),
        nms_thresh=d.number(0, 1), min_size=d.number(0, 9), eta=d.pick(1.0, 0.7),
    )  # fmt: skip


@draws("distribute_fpn_proposals collect_fpn_proposals")
def pyramids(d: Draw) -> Case:
    offsets, levels = d.offsets(), d.integer(2, 4)
    if d.type.startswith("distribute"):
        given = _divided(d, "FpnRois", _boxes(d, offsets[-1]), offsets) | d.some(pixel_offset=d.flag())
        outputs = f"MultiFpnRois*{levels} RestoreIndex" + f" MultiLevelRoIsNum*{levels}" * ("RoisNum" in given)
        return d.case(outputs, given, min_level=2, max_level=levels + 1, refer_level=3, refer_scale=d.integer(4, 16))
    lods = [d.offsets(count=len(offsets) - 1) for _ in range(levels)]
    rois = [Tensor(_boxes(d, lod[-1]), levels=[lod]) for lod in lods]
    scores = [Tensor(_scores(d, lod[-1], 1), levels=[lod]) for lod in lods]
    case = d.case("FpnRois", MultiLevelRois=rois, MultiLevelScores=scores, post_nms_topN=(count := d.integer(1, 20)))
    images = np.concatenate([np.repeat(np.arange(len(lod) - 1), np.diff(lod)) for lod in lods])
    rising = np.argsort(np.concatenate([each.array[:, 0] for each in scores]), kind="stable")
    best = rising[::-1][:count]  # Paddle puts the last of equal scores first
    counts = np.bincount(images[best], minlength=len(offsets) - 1)
    return case.unless(0 in counts, "an image with no proposals", lambda: {"FpnRois.0.lod": np.cumsum([0, *counts])})


@draws("roi_align roi_pool psroi_pool")
def regions(d: Draw) -> Case:
    offsets, (height, width, channels) = d.offsets(), d.integers(1, 3, 3)
    given = _divided(d, "ROIs", _boxes(d, offsets[-1]) - 2, offsets)
    given |= {"pooled_height": height, "pooled_width": width, **d.some(spatial_scale=d.pick(0.5, 0.25, 0.3))}
    x = d.real(len(offsets) - 1, channels * height * width, *d.integers(1, 9, 2))
    if d.type == "roi_align":
        return d.case("Out", given, X=x, **d.some(sampling_ratio=d.integer(-1, 3), aligned=d.flag()))
    return (
        d.case("Out Argmax-", given, X=x)
        if d.type == "roi_pool"
        else d.case("Out", given, X=x, output_channels=channels)
    )


@draws("deformable_conv deformable_conv_v1")
def deformable(d: Draw) -> Case:
    groups, fields, batch = d.integers(1, 2, 3)
    size, window, strides, dilations = d.integers(5, 7, 2), *(d.integers(1, most, 2) for most in (3, 2, 2))
    paddings, taps = d.integers(0, 2, 2), fields * window[0] * window[1]
    out = [(n + 2 * p - g * (k - 1) - 1) // s + 1 for n, p, g, k, s in zip(size, paddings, dilations, window, strides)]
    return d.case(
        "Output", {} if d.type.endswith("v1") else {"Mask": d.unit(batch, taps, *out)}, Input=d.real(batch, 4, *size),
        Offset=d.values([batch, 2 * taps, *out], "float32"), Filter=fixed(d.real(4, 4 // groups, *window)),
        strides=strides, paddings=paddings, dilations=dilations, groups=groups, deformable_groups=fields, im2col_step=1,
    )  # fmt: skip


@draws("retinanet_detection_output")
def retinanet(d: Draw) -> Case:
    (batch, classes), counts = d.integers(1, 3, 2), d.integers(1, 9, d.integer(1, 3))
    return d.case(
        BBoxes=[d.real(batch, count, 4) * 0.3 for count in counts], Anchors=[_boxes(d, count) for count in counts],
        Scores=[_scores(d, batch, count, classes) for count in counts], ImInfo=_image_info(d, batch),
        score_threshold=d.number(0, 0.9), nms_top_k=d.integer(1, 12), keep_top_k=d.integer(1, 12),
        nms_threshold=d.number(0, 1), nms_eta=d.pick(1.0, 0.8),
    )  # fmt: skip
