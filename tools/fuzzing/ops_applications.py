"""Ops of one kind of model each: graph networks, click predictors, transducers, YOLOv3 and taggers."""

import numpy as np

from .cases import FLOATS, NUMBERS, Case, Draw, Tensor, draws


@draws("graph_send_ue_recv graph_send_uv")
def messages(d: Draw) -> Case:
    nodes, edges, row = d.integer(1, 4), d.integer(1, 6), d.integers(1, 3, d.integer(0, 2))
    sources, targets = d.whole(0, nodes, 2, edges)
    x = d.values([nodes, *d.stretchable(row)], *NUMBERS)
    y = d.like(x, [nodes if d.type == "graph_send_uv" else edges, *d.stretchable(row)])
    options = d.some(message_op=d.pick("ADD", "MUL"))
    if d.type == "graph_send_uv":
        return d.case("out", options, x=x, y=y, src_index=sources, dst_index=targets)
    options |= d.some(reduce_op=d.pick("SUM", "MEAN", "MAX", "MIN"))
    options |= d.pick({}, {"out_size": [d.pick(0, 6)]}, {"Out_size": d.vector(5)})
    return d.case("Out Dst_count-", options, X=x, Y=y, Src_index=sources, Dst_index=targets)


@draws("graph_reindex")
def reindex(d: Draw) -> Case:
    x = d.whole(0, 9, d.integer(1, 4))
    counts = d.whole(0, 4, len(x) * d.integer(1, 2), dtype="int32")
    neighbors = d.whole(0, 12, counts.sum(), dtype=x.dtype.name)
    return d.case("Reindex_Src Reindex_Dst Out_Nodes", X=x, Neighbors=neighbors, Count=counts)


@draws("cvm")
def cvm(d: Draw) -> Case:
    offsets, has_sequences = d.offsets(), d.for_gradients and d.flag()  # only the backward op reads them
    x = np.abs(d.values([offsets[-1], d.integer(3, 5)]))
    counts = d.like(x, [len(offsets) - 1 if has_sequences else len(x), 2])
    return d.case("Y", X=Tensor(x, levels=[offsets] * has_sequences), CVM=counts, **d.some(use_cvm=d.flag()))


@draws("data_norm")
def data_norm(d: Draw) -> Case:
    slot_dim = d.integer(1, 3)
    x = d.values([d.integer(1, 4), slot_dim * d.integer(1, 3)])
    size, total, squares, scale, bias = d.unit(5, x.shape[1], dtype=x.dtype.name) + 1
    totals = {"BatchSize": size, "BatchSum": total, "BatchSquareSum": squares}
    affine = d.pick({}, {"enable_scale_and_shift": True, "scale_w": scale, "bias": bias})
    return d.case("Y Means Scales", totals, affine, X=x, **d.some(slot_dim=slot_dim, epsilon=0.001))


@draws("tdm_child")
def tdm_child(d: Draw) -> Case:
    nodes, children = d.integer(1, 6), d.integer(1, 3)
    tree = d.whole(0, nodes, nodes, 3 + children + d.integer(0, 1))
    x = d.whole(0, nodes, *d.integers(1, 3, d.integer(1, 3)))
    return d.case("Child LeafMask", X=x, TreeInfo=tree, child_nums=children, **d.some(dtype=d.pick(2, 3)))


@draws("warprnnt")
def warprnnt(d: Draw) -> Case:
    count, steps, labels, classes = d.integer(1, 3), d.integer(1, 4), d.integer(1, 3), d.integer(2, 4)
    blank = d.integer(0, classes - 1)
    label = (d.whole(1, classes, count, labels, dtype="int32") + blank) % classes
    lengths = {
        "input_lengths": d.whole(1, steps + 1, count, dtype="int32"),
        "label_lengths": d.whole(0, labels + 1, count, dtype="int32"),
    }
    x = d.values([count, steps, labels + 1, classes], *FLOATS)
    return d.case("loss warprnntgrad-", lengths, input=x, label=label, blank=blank, **d.some(fastemit_lambda=0.25))


@draws("yolov3_loss")
def yolov3_loss(d: Draw) -> Case:
    images, side, boxes, classes = d.integer(1, 2), d.integer(1, 3), d.integer(1, 5), d.pick(1, 3, 50)
    anchors = d.whole(4, 32 * side, 2 * d.integer(1, 4)).tolist()
    mask = d.rng.permutation(len(anchors) // 2)[: d.integer(1, 3)].tolist()
    x = d.values([images, len(mask) * (5 + classes), side, side], *FLOATS[: 1 if d.for_gradients else 2]) / 4
    truths = d.unit(images, boxes, 4, dtype=x.dtype.name) * (d.rng.random((images, boxes, 1)) < 0.8)
    scores = np.round(d.unit(images, boxes, dtype=x.dtype.name) * 4) / 4
    options = d.some(
        GTScore=Tensor(scores, is_constant=d.for_gradients),
        ignore_thresh=d.pick(0.1, 0.3),
        downsample_ratio=d.pick(16, 32),
        use_label_smooth=d.flag(),
        scale_x_y=1.25,
    )
    labels = d.whole(0, classes, images, boxes, dtype="int32")
    options |= {"anchors": anchors, "anchor_mask": mask, "class_num": classes}
    boxes_given = Tensor(truths, is_constant=d.for_gradients)  # Paddle would leave its gradient unset
    return d.case("Loss ObjectnessMask GTMatchMask", options, X=x, GTBox=boxes_given, GTLabel=labels)


@draws("teacher_student_sigmoid_loss")
def teacher_student(d: Draw) -> Case:
    x = d.values([d.integer(1, 9), 1])
    labels = d.rng.choice([-2, -1, 0, 0.25, 1, 1.5], x.shape).astype(x.dtype)
    return d.case("Y", X=x, Label=labels, **d.some(soft_max_up_bound=2.0, soft_max_lower_bound=-1.5))


@draws("lookup_table_dequant")
def lookup_table_dequant(d: Draw) -> Case:
    rows = d.integer(1, 4)
    packed = d.whole(0, 256, rows, 4 * d.integer(1, 3), dtype="uint8").view("float32")
    ids = d.whole(0, rows, *d.integers(1, 3, d.integer(1, 2)), 1, dtype="int64")
    return d.case(W=np.concatenate([np.sort(d.real(rows, 2)), packed], axis=1), Ids=ids, **d.some(padding_idx=0))


@draws("ftrl decayed_adagrad proximal_gd")
def steps(d: Draw) -> Case:
    shape = d.integers(1, 3, d.integer(1, 2))
    step = {"Param": d.real(*shape), "Grad": d.real(*shape), "LearningRate": d.unit(1)}
    if d.type == "decayed_adagrad":
        return d.case("ParamOut MomentOut", step, Moment=d.unit(*shape), **d.some(decay=0.75, epsilon=0.125))
    step |= d.some(l1=d.number(0, 2), l2=d.number(0, 2))
    if d.type == "proximal_gd":
        return d.case("ParamOut", step)
    state = {"SquaredAccumulator": d.unit(*shape), "LinearAccumulator": d.real(*shape)}
    return d.case("ParamOut SquaredAccumOut LinearAccumOut", step, state, d.some(lr_power=-0.75))


@draws("chunk_eval")
def chunk_eval(d: Draw) -> Case:
    (scheme, tags), types = d.pick(("plain", 1), ("IOB", 2), ("IOE", 2), ("IOBES", 4)), d.integer(1, 3)
    offsets, is_padded = d.offsets(), d.flag()
    shape = (len(offsets) - 1, 4) if is_padded else (offsets[-1], 1)
    true, other = d.whole(0, types * tags + 1, 2, *shape, dtype="int64")
    found, levels = np.where(d.rng.random(shape) < 0.8, true, other), [offsets] * (not is_padded)
    return d.case(
        "Precision Recall F1-Score NumInferChunks NumLabelChunks NumCorrectChunks",
        {"SeqLength": np.diff(offsets)} if is_padded else {},
        d.some(excluded_chunk_types=[0]),
        Inference=Tensor(found, levels=levels),
        Label=Tensor(true, levels=levels),
        num_chunk_types=types,
        chunk_scheme=scheme,
    )
