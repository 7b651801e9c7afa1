"""What the inference optimiser makes of layers over sequences."""

from collections.abc import Sequence

from ....ir import pd
from ....ir.core import Value
from ....ir.errors import IrtoolError
from ...fused.pieces import activated, counting, plus_bias
from ..calling import as_plain
from ..legacy_op import LegacyOp, Outputs, rule
from ..variables import LodTensor
from .sequences import divided, only_lod

_LSTM_SCRATCH = "XX BatchedInput BatchedHidden BatchedCell ReorderedH0 ReorderedC0 CheckedCell".split()


def _steps(op: LegacyOp) -> Value:
    """The input of a recurrent layer, which must be of floats."""
    x = op["X"]
    if x.dtype.itemsize == 1:
        raise IrtoolError(f"a recurrent layer in {x.dtype} is not supported; save the model without int8")
    op.ignore("use_seq", "Scale_data", "Shift_data", "Scale_weights")
    return pd.flatten(x, start_axis=1, stop_axis=-1) if x.rank > 2 else x


@rule("fusion_gru", unused=["ReorderedH0", "XX", "BatchedInput", "BatchedOut"])
def fusion_gru(op: LegacyOp) -> Outputs:
    """`mul` and then `gru`."""
    options = op.attrs_for(pd.gru, "activation", "gate_activation", "is_reverse", "origin_mode")
    gates = pd.matmul(_steps(op), op["WeightX"])
    return {
        "Hidden": pd.gru(gates, only_lod(op, "X"), op["WeightH"], op.optional("Bias"), op.optional("H0"), **options)
    }


@rule("multi_gru")
def multi_gru(op: LegacyOp) -> Outputs:
    """Layers of two directions. Each has the weights of its forward half and then those of its backward half."""
    options = op.attrs_for(pd.gru, "activation", "gate_activation", "origin_mode")
    y, offsets, layers = _steps(op), only_lod(op, "X"), op.attr("layers", 1)
    biases: Sequence[Value | None] = [*op.inputs("Bias")] or [None] * (2 * layers)
    halves = list(zip(op.inputs("WeightX"), op.inputs("WeightH"), biases, strict=True))
    for layer in range(layers):
        both = [
            pd.gru(pd.matmul(y, for_input), offsets, for_state, bias, is_reverse=is_reverse, **options)
            for is_reverse, (for_input, for_state, bias) in zip((False, True), halves[2 * layer :])
        ]
        y = pd.concat(both, 1)
    return {"Hidden": y}


def _lstm(op: LegacyOp, gates: Value, offsets: Value, bias: Value) -> Outputs:
    activations = (f"{name}_activation" for name in ("gate", "cell", "candidate"))
    options = op.attrs_for(pd.lstm, "use_peepholes", "is_reverse", *activations)
    states = pd.lstm(gates, offsets, op["WeightH"], bias, op.optional("H0"), op.optional("C0"), **options)
    return dict(zip(("Hidden", "Cell"), states))


@rule("fusion_lstm", unused=_LSTM_SCRATCH)
def fusion_lstm(op: LegacyOp) -> Outputs:
    """`mul` and then `lstm`."""
    return _lstm(op, pd.matmul(_steps(op), op["WeightX"]), only_lod(op, "X"), op["Bias"])


@rule("fused_embedding_fc_lstm", unused=_LSTM_SCRATCH)
def embedding_fc_lstm(op: LegacyOp) -> Outputs:
    """The table has each word's gates with their bias already, so only the peepholes are read from Bias."""
    op.ignore("use_seq")
    gates = pd.embedding(pd.reshape(op["Ids"], [-1]), op["Embeddings"])
    bias, width = pd.reshape(op["Bias"], [-1]), gates.shape[1]
    peepholes = [pd.slice(bias, [width], bias.shape, axes=[0])] if op.attr("use_peepholes", True) else []
    return _lstm(op, gates, only_lod(op, "Ids"), pd.concat([pd.full([width], 0, dtype=bias.dtype), *peepholes]))


@rule("fusion_seqconv_eltadd_relu", unused=["ColMat"])
def seqconv_eltadd_relu(op: LegacyOp) -> Outputs:
    return {"Out": pd.relu(plus_bias(as_plain(op, "sequence_conv"), op["Bias"]))}


@rule("fusion_seqexpand_concat_fc", unused=["FCOut"])
def seqexpand_concat_fc(op: LegacyOp) -> Outputs:
    """The first input has a row for each step, and the others a row for each sequence."""
    steps, *others = op.tensors("X")
    if len(steps.levels) != 1:
        raise IrtoolError(f"the first input must have one level of LoD, not {len(steps.levels)}")
    spread = [pd.sequence_expand_as(each.data, steps.data, steps.levels[0]) for each in others]
    y = plus_bias(pd.matmul(pd.concat([steps.data, *spread], 1), op["FCWeight"]), op.optional("FCBias"))
    return {"Out": LodTensor(activated(y, op.attr("fc_activation", "identity")), steps.levels)}


@rule("fusion_seqpool_concat", "fusion_seqpool_cvm_concat")
def seqpool_concat(op: LegacyOp) -> Outputs:
    op.expect("axis", 1, "Paddle has no other")
    pooltype = op.attr("pooltype", "SUM")
    pooled = [pd.sequence_pool(x, offsets, pooltype=pooltype) for x, offsets in zip(op.inputs("X"), op.lods("X"))]
    if op.type == "fusion_seqpool_cvm_concat":
        op.expect("use_cvm", True, "Paddle has no other")
        op.ignore("CVM")  # only a gradient would read it
        pooled = [_with_click_rate(x) for x in pooled]
    rows = pd.concat(pooled, 1)
    return {"Out": divided(rows, counting(rows.shape[0] + 1))}


def _with_click_rate(x: Value) -> Value:
    """The first two columns count shows and clicks. They become the logarithms of the shows and of the rate."""
    shows, clicks, rest = pd.split(x, [1, 1, -1], 1)
    return pd.concat([pd.log1p(shows), pd.subtract(pd.log1p(clicks), pd.log1p(shows)), rest], 1)


@rule("fused_embedding_seq_pool")
def embedding_seq_pool(op: LegacyOp) -> Outputs:
    op.expect("combiner", "sum", "Paddle has no other")
    op.ignore("is_sparse", "grad_inplace")
    rows = pd.embedding(op["Ids"], op["W"], padding_idx=op.attr("padding_idx", -1))
    pooled = pd.sequence_pool(pd.flatten(rows, start_axis=1, stop_axis=-1), only_lod(op, "Ids"), pooltype="SUM")
    return {"Out": LodTensor(pooled)}
