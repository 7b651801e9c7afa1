"""Backward ops that are not the derivative of their forward op, and that Paddle's own layers build.

A program that holds one trains as it does in Paddle. A gradient that irtool builds itself is the true one.
"""

from ....ir import pd
from ....ir.autodiff import zeros_like
from ....ir.names import gradient_name
from ..gradients import reverse
from ..legacy_op import LegacyOp, Outputs, rule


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
