"""Loss functions and distances."""

from ....ir import pd, prim
from ....ir.core import Value
from ..legacy_op import LegacyOp, Outputs, rename, rule

rename("identity_loss", pd.identity_loss, "X")
rename("huber_loss", pd.huber_loss, "X", "Y", out="Out Residual")
rename("sigmoid_cross_entropy_with_logits", pd.sigmoid_cross_entropy_with_logits, "X", "Label", "pos_weight?")
rename("bce_loss", pd.bce_loss, "X", "Label")
rename("log_loss", pd.log_loss, "Predicted", "Labels", out="Loss")
rename("kldiv_loss", pd.kldiv_loss, "X", "Target", out="Loss")
rename("nll_loss", pd.nll_loss, "X", "Label", "Weight?", out="Out Total_weight")
rename("hinge_loss", pd.hinge_loss, "Logits", "Labels", out="Loss")
rename("modified_huber_loss", pd.modified_huber_loss, "X", "Y", out="IntermediateVal Out")
rename("rank_loss", pd.rank_loss, "Label", "Left", "Right")
rename("bpr_loss", pd.bpr_loss, "X", "Label", out="Y")
rename("label_smooth", pd.label_smooth, "X", "PriorDist?")
rename("dist", pd.dist, "X", "Y")
rename("warprnnt", pd.warprnnt, "input", "label", "input_lengths", "label_lengths", out="loss", unused=["warprnntgrad"])
rename("yolov3_loss", pd.yolo_loss, "X", "GTBox", "GTLabel", "GTScore?", out="Loss ObjectnessMask GTMatchMask")


def _rows(x: Value) -> Value:
    return pd.reshape(x, (0, -1))


def _row_sums(x: Value) -> Value:
    return pd.sum(_rows(x), [1], keepdim=True)


@rule("smooth_l1_loss")
def smooth_l1_loss(op: LegacyOp) -> Outputs:
    """The weights count only if both are given."""
    difference, sharpness = pd.subtract(op["X"], op["Y"]), op.attr("sigma", 1.0) ** 2
    inside, outside = op.optional("InsideWeight"), op.optional("OutsideWeight")
    difference = pd.multiply(difference, inside) if inside and outside else difference
    loss = pd.scale(pd.huber_loss(difference, pd.full_like(difference, 0), delta=1 / sharpness)[0], sharpness)
    return {"Diff": difference, "Out": _row_sums(pd.multiply(loss, outside) if inside and outside else loss)}


@rule("margin_rank_loss")
def margin_rank_loss(op: LegacyOp) -> Outputs:
    lead = pd.multiply(op["Label"], pd.subtract(op["X1"], op["X2"]))
    loss = pd.relu(pd.scale(lead, -1.0, bias=op.attr("margin", 0.0)))
    return {"Out": loss, "Activated": pd.sign(loss)}


@rule("squared_l2_distance")
def squared_l2_distance(op: LegacyOp) -> Outputs:
    difference = pd.subtract(_rows(op["X"]), _rows(op["Y"]))
    return {"sub_result": difference, "Out": _row_sums(pd.square(difference))}


@rule("cos_sim")
def cos_sim(op: LegacyOp) -> Outputs:
    x, y = op["X"], op["Y"]
    x_norm, y_norm = (pd.sqrt(_row_sums(pd.square(each))) for each in (x, y))
    similarity = pd.divide(_row_sums(pd.multiply(_rows(x), _rows(y))), pd.multiply(x_norm, y_norm))
    return {"Out": similarity, "XNorm": x_norm, "YNorm": y_norm}


@rule("margin_cross_entropy")
def margin_cross_entropy(op: LegacyOp) -> Outputs:
    op.expect("nranks", 1, "the classes cannot be divided among ranks")
    op.ignore("return_softmax", "ring_id", "rank")
    margins = op.attrs_for(pd.margin_cross_entropy, "margin1", "margin2", "margin3", "scale")
    return dict(zip(("Softmax", "Loss"), pd.margin_cross_entropy(op["Logits"], op["Label"], **margins)))


@rule("teacher_student_sigmoid_loss")
def teacher_student_sigmoid_loss(op: LegacyOp) -> Outputs:
    """A label is a click (0 or 1) plus the teacher's score, or without a teacher the click less 2."""
    op.ignore("soft_max_up_bound", "soft_max_lower_bound")  # they concern the backward op
    x, label = op["X"], op["Label"]
    has_teacher = pd.cast(label >= 0, dtype=x.dtype)
    targets = prim.where(label >= 0, label, pd.cast(label >= -1, dtype=x.dtype))
    of_no_click = pd.sigmoid_cross_entropy_with_logits(x, pd.full_like(x, 0), None)
    return {"Y": of_no_click * (has_teacher + 1.0) - x * targets}
