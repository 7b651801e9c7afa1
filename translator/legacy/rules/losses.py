"""Loss functions and distances."""

from ....ir import pd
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
