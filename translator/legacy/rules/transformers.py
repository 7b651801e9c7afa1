"""The fused ops that transformers call for themselves. Paddle runs them only on a GPU."""

from ....ir import pd
from ...fused import attention, transformer
from ...fused.pieces import Dropout
from ...fused.transformer import Quantizer
from ..calling import call
from ..legacy_op import LegacyOp, Outputs, rule
from ..randomness import key_for

_FLASH_SCRATCH = ["softmax", "softmax_lse", "seed_offset"]
_ATTENTION_SCRATCH = """LnMean LnVariance LnOut QKVOut QKVBiasOut TransposeOut2 QKOut QKTVOut SoftmaxOut
    AttnDropoutMaskOut AttnDropoutOut SrcMaskOut FMHAOut OutLinearOut DropoutMaskOut Ln2Mean Ln2Variance
    BiasDropoutResidualOut""".split()
_FEEDFORWARD_SCRATCH = """Dropout1Mask Dropout2Mask Ln1Mean Ln1Variance Ln2Mean Ln2Variance Linear1Out Ln1Out
    Dropout1Out Dropout2Out""".split()


def _dropout(op: LegacyOp, rate: float, mode: str = "upscale_in_train", seed: int = 0) -> Dropout:
    drops = rate and not op.attr("is_test", False)
    return Dropout(rate, mode, key_for(op, seed) if drops else None)


def _named_dropout(op: LegacyOp, name: str) -> Dropout:
    """The one whose attributes start with `name`."""
    seed, is_fixed = op.attr(f"{name}_seed", 0), op.attr(f"{name}_fix_seed", False)
    rate, mode = op.attr(f"{name}_rate", 0.5), op.attr(f"{name}_implementation", "downgrade_in_infer")
    return _dropout(op, rate, mode, (seed or -1) if is_fixed else 0)


def _flash_dropout(op: LegacyOp) -> Dropout:
    op.ignore("rng_name", "return_softmax")
    return _dropout(op, op.attr("dropout", 0.0))


@rule("flash_attn", unused=_FLASH_SCRATCH)
def flash_attn(op: LegacyOp) -> Outputs:
    return {"out": call(op, attention.flash_attn, "q k v attn_mask?", dropout=_flash_dropout(op))}


@rule("flash_attn_qkvpacked", unused=_FLASH_SCRATCH)
def flash_attn_qkvpacked(op: LegacyOp) -> Outputs:
    return {"out": call(op, attention.flash_attn_qkvpacked, "qkv attn_mask?", dropout=_flash_dropout(op))}


@rule("flash_attn_unpadded", unused=_FLASH_SCRATCH)
def flash_attn_unpadded(op: LegacyOp) -> Outputs:
    op.ignore("max_seqlen_q", "max_seqlen_k")
    slots = "q k v cu_seqlens_q cu_seqlens_k"
    return {"out": call(op, attention.flash_attn_unpadded, slots, dropout=_flash_dropout(op))}


@rule("memory_efficient_attention", unused=["logsumexp", "seed_and_offset"])
def memory_efficient_attention(op: LegacyOp) -> Outputs:
    op.ignore("max_seqlen_q", "max_seqlen_k", "MaxSeqlenQTensor", "MaxSeqlenKTensor")
    slots = "query key value bias? cu_seqlens_q? cu_seqlens_k? causal_diagonal? seqlen_k?"
    dropout = _dropout(op, op.attr("dropout_p", 0.0))
    return {"output": call(op, attention.memory_efficient_attention, slots, dropout=dropout)}


@rule("variable_length_memory_efficient_attention")
def variable_length_attention(op: LegacyOp) -> Outputs:
    slots = "query key value seq_lens kv_seq_lens mask?"
    return {"out": call(op, attention.variable_length_memory_efficient_attention, slots)}


@rule("rms_norm")
def rms_norm(op: LegacyOp) -> Outputs:
    results = call(op, transformer.rms_norm, "x bias? residual? norm_weight norm_bias?", quantizer=call(op, Quantizer))
    return dict(zip(("out", "residual_out", "inv_var"), results))


@rule("fused_bias_residual_layernorm", unused=["mean", "variance"])
def bias_residual_layernorm(op: LegacyOp) -> Outputs:
    slots = "x bias? residual? norm_weight? norm_bias?"
    results = call(op, transformer.fused_bias_residual_layernorm, slots, quantizer=call(op, Quantizer))
    return dict(zip(("out", "residual_out"), results))


@rule("fused_bias_act")
def bias_act(op: LegacyOp) -> Outputs:
    slots = "x bias? dequant_scales? shift? smooth?"
    return {"out": call(op, transformer.fused_bias_act, slots, quantizer=call(op, Quantizer))}


@rule("swiglu")
def swiglu(op: LegacyOp) -> Outputs:
    return {"out": transformer.swiglu(op["x"], op.optional("y"))}


@rule("fused_rotary_position_embedding")
def rotary_position_embedding(op: LegacyOp) -> Outputs:
    results = call(op, transformer.fused_rotary_position_embedding, "q k? v? sin? cos? position_ids?")
    return dict(zip(("out_q", "out_k", "out_v"), results))


@rule("fused_dropout_add", unused=["seed_offset"])
def dropout_add(op: LegacyOp) -> Outputs:
    seed, is_fixed = op.attr("seed", 0), op.attr("fix_seed", False)
    dropout = _dropout(op, op.attr("p"), op.attr("mode"), (seed or -1) if is_fixed else 0)
    return {"out": pd.add(dropout(op["x"]), op["y"])}


@rule(
    "fused_bias_dropout_residual_layer_norm",
    unused=["BiasDropoutResidualOut", "DropoutMaskOut", "LnMean", "LnVariance"],
)
def bias_dropout_residual_layer_norm(op: LegacyOp) -> Outputs:
    function, slots = transformer.fused_bias_dropout_residual_layer_norm, "X Residual Bias? LnScale? LnBias?"
    return {"Y": call(op, function, slots, dropout=_named_dropout(op, "dropout"))}


@rule("fused_attention", unused=_ATTENTION_SCRATCH)
def fused_attention(op: LegacyOp) -> Outputs:
    op.expect("ring_id", -1, "the op would add up the results of several ranks")
    slots = "X LnScale? LnBias? QKVW QKVBias? CacheKV? SrcMask? OutLinearW OutLinearBias? Ln2Scale? Ln2Bias?"
    dropouts = {"attention_dropout": _named_dropout(op, "attn_dropout"), "dropout": _named_dropout(op, "dropout")}
    return dict(zip(("Y", "CacheKVOut"), call(op, transformer.fused_attention, slots, **dropouts)))


@rule("fused_feedforward", unused=_FEEDFORWARD_SCRATCH)
def fused_feedforward(op: LegacyOp) -> Outputs:
    op.expect("ring_id", -1, "the op would add up the results of several ranks")
    slots = "X Linear1Weight Linear1Bias? Linear2Weight Linear2Bias? Ln1Scale? Ln1Bias? Ln2Scale? Ln2Bias?"
    dropouts = {name: _named_dropout(op, name) for name in ("dropout1", "dropout2")}
    return {"Out": call(op, transformer.fused_feedforward, slots, **dropouts)}
