"""Layers and losses that behave differently, or appear only, in training programs."""

from ...ir import pd
from ..legacy_op import LegacyOp, Outputs, rename, rule

rename(
    "softmax_with_cross_entropy", pd.cross_entropy_with_softmax, "Logits", "Label", out="Softmax Loss",
    unused=["Backprop"], ignore=["numeric_stable_mode"],
)  # fmt: skip


@rule("cross_entropy", "cross_entropy2", unused=["XShape", "MatchX"])
def cross_entropy(op: LegacyOp) -> Outputs:
    options = {"soft_label": op.attr("soft_label", False), "ignore_index": op.attr("ignore_index", -100)}
    x, label = op["X"], op["Label"]
    _, loss = pd.cross_entropy_with_softmax(x, label, use_softmax=False, **options)
    return {"Y": pd.squeeze(loss, [-1]) if label.rank < x.rank else loss}


@rule("rnn", unused=["DropoutState", "Reserve"])
def rnn(op: LegacyOp) -> Outputs:
    op.ignore("input_size", "hidden_size", "seed")  # the weights give the sizes
    options = {name: op.attr(name, pd.rnn.defaults[name]) for name in ("is_bidirec", "num_layers", "mode")}
    rate = op.attr("dropout_prob", 0.0)
    if options["num_layers"] > 1 and rate:
        op.expect("is_test", True, "dropout between layers")
    operands = op["Input"], op.inputs("PreState"), op.inputs("WeightList"), op.optional("SequenceLength")
    out, *states = pd.rnn(*operands, dropout_prob=rate, **options)
    return {"Out": out, "State": states}
