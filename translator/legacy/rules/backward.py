"""Backward ops that are not the derivative of their forward op, and that Paddle's own layers build.

A program that holds one trains as it does in Paddle. A gradient that irtool builds itself is the true one.
"""

from ....ir import pd, prim
from ....ir.autodiff import zeros_like
from ....ir.core import Value
from ....ir.names import gradient_name
from ....ir.opdef import as_tuple
from ....ir.pd._common import positions
from ..gradients import reverse
from ..legacy_op import LegacyOp, Outputs, rule
from ..variables import LodTensor


@rule("softmax_with_cross_entropy_grad")
def cross_entropy_gradient(op: LegacyOp) -> Outputs:
    """It takes soft labels to sum to one."""
    if not (op.attr("soft_label", False) and op.attr("use_softmax", True)):
        return reverse(op)
    op.ignore("axis", "ignore_index", "numeric_stable_mode", "Backprop")
    error = pd.subtract(op["Softmax"], pd.cast(op["Label"], dtype=op["Softmax"].dtype))
    return {gradient_name("Logits"): pd.multiply(error, op[gradient_name("Loss")])}


@rule("sigmoid_cross_entropy_with_logits_grad")
def sigmoid_cross_entropy_gradient(op: LegacyOp) -> Outputs:
    """It multiplies the probability by `pos_weight`."""
    if (weight := op.optional("pos_weight")) is None:
        return reverse(op)
    label = op["Label"]
    counts = pd.cast(
        pd.not_equal(pd.trunc(label), pd.full_like(label, op.attr("ignore_index", -100))), dtype=label.dtype
    )
    if op.attr("normalize", False):
        counts = pd.divide(counts, pd.clip(pd.sum(counts), 1, float("inf")))
    error = pd.multiply(pd.subtract(pd.multiply(pd.sigmoid(op["X"]), weight), label), counts)
    return {gradient_name("X"): pd.multiply(error, op[gradient_name("Out")])}


@rule("lookup_table_grad", "lookup_table_v2_grad")
def embedding_gradient(op: LegacyOp) -> Outputs:
    """A sparse gradient includes the row for padding."""
    if not op.attr("is_sparse", False) or op.attr("padding_idx", -1) == -1:
        return reverse(op)
    op.ignore(*op.desc.attributes)
    rows = pd.flatten(op[gradient_name("Out")], start_axis=0, stop_axis=-2)
    return {gradient_name("W"): pd.index_add(zeros_like(op["W"]), op["Ids"], rows)}


@rule("warprnnt_grad")
def transducer_gradient(op: LegacyOp) -> Outputs:
    """FastEmit adds a share to the gradient of every class but the blank."""
    g, share = _reversed_for(op, "input"), op.attr("fastemit_lambda", 0.0)
    is_blank = prim.eq(positions(g.shape[-1], 0, 1), op.attr("blank", 0))
    return {gradient_name("input"): prim.where(is_blank, g, g * (1.0 + share))}


@rule("teacher_student_sigmoid_loss_grad")
def teacher_student_gradient(op: LegacyOp) -> Outputs:
    """It is zero at the bounds and beyond them."""
    g, x = _reversed_for(op, "X"), op["X"]
    is_within = (x > op.attr("soft_max_lower_bound", -15.0)) & (x < op.attr("soft_max_up_bound", 15.0))
    return {gradient_name("X"): prim.where(is_within, g, 0)}


def _reversed_for(op: LegacyOp, slot: str) -> Value:
    """The derivative for one input of the forward op."""
    (gradient,) = as_tuple(reverse(op)[gradient_name(slot)])
    assert isinstance(gradient, LodTensor)
    return gradient.data
