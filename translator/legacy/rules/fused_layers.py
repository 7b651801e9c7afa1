"""What the inference optimiser's passes for a CPU or a GPU make of layers."""

from ....ir import pd
from ....ir.core import Value
from ....ir.errors import IrtoolError
from ....ir.names import gradient_name
from ....ir.sizes import product
from ...fused import attention, layers
from ...fused.pieces import activated, scaled
from ..calling import as_plain, call
from ..gradients import reverse
from ..legacy_op import LegacyOp, Outputs, rule

_BINARY = ("elementwise_add", "elementwise_mul")
_NHWC, _NCHW = 1, 2  # Paddle's codes
_PERMUTATIONS = {(_NCHW, _NHWC): (0, 2, 3, 1), (_NHWC, _NCHW): (0, 3, 1, 2)}


@rule("fused_conv2d_add_act", "conv2d_fusion")
def conv2d_add_act(op: LegacyOp) -> Outputs:
    return dict(zip(("Output", "Outputs"), call(op, layers.fused_conv2d_add_act, "Input Filter Bias? ResidualData?")))


@rule("skip_layernorm")
def skip_layernorm(op: LegacyOp) -> Outputs:
    return {"Out": call(op, layers.skip_layernorm, "X Y Scale Bias")}


@rule("fused_fc_elementwise_layernorm", unused=["Mean", "Variance"])
def fc_elementwise_layernorm(op: LegacyOp) -> Outputs:
    return {"Out": call(op, layers.fused_fc_elementwise_layernorm, "X W Y Bias0? Scale? Bias1?")}


@rule("fused_embedding_eltwise_layernorm")
def embedding_eltwise_layernorm(op: LegacyOp) -> Outputs:
    return {"Out": call(op, layers.fused_embedding_eltwise_layernorm, "Ids* Embs* Bias Scale")}


@rule("fused_gemm_epilogue", unused=["ReserveSpace"])
def gemm_epilogue(op: LegacyOp) -> Outputs:
    return {"Out": call(op, layers.fused_gemm_epilogue, "X Y Bias")}


@rule("multihead_matmul")
def multihead_matmul(op: LegacyOp) -> Outputs:
    op.ignore("transpose_Q", "transpose_K", "transpose_V")  # as its kernel does
    return {"Out": call(op, attention.multihead_matmul, "Input W Bias BiasQK?")}


@rule("self_dp_attention")
def self_dp_attention(op: LegacyOp) -> Outputs:
    """From `[batch, step, 3, head, width]` to `[batch, step, head, width]`."""
    op.ignore("head_number")
    q, k, v = map(attention.swap_heads, pd.unstack(op["X"], axis=2, num=3))
    return {"Out": attention.swap_heads(attention.attend(q, k, v, scale=op.attr("alpha", 1.0)))}


@rule("fusion_repeated_fc_relu", unused=["ReluOut"])
def repeated_fc_relu(op: LegacyOp) -> Outputs:
    y = op["X"]
    for weight, bias in zip(op.inputs("W"), op.inputs("Bias"), strict=True):
        y = layers.fc(y, weight, bias, activation_type="relu")
    return {"Out": y}


@rule("fusion_squared_mat_sub", unused=["SquaredX", "SquaredY", "SquaredXY"])
def squared_mat_sub(op: LegacyOp) -> Outputs:
    """The second-order term of a factorisation machine."""
    x, y = op["X"], op["Y"]
    difference = pd.subtract(pd.square(pd.matmul(x, y)), pd.matmul(pd.square(x), pd.square(y)))
    return {"Out": scaled(difference, op.attr("scalar", 1.0))}


@rule("fusion_transpose_flatten_concat")
def transpose_flatten_concat(op: LegacyOp) -> Outputs:
    axis = op.attr("flatten_axis")
    moved = [pd.transpose(x, perm=op.attr("trans_axis")) for x in op.inputs("X")]
    matrices = [pd.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:]))) for x in moved]
    return {"Out": pd.concat(matrices, op.attr("concat_axis"))}


@rule("fused_elemwise_activation", "fused_elemwise_add_activation")
def elemwise_activation(op: LegacyOp) -> Outputs:
    """`functor_list` names the outer function and then the inner one. An inner activation takes Y."""
    op.ignore("save_intermediate_out", "scale")
    outer, inner = op.attr("functor_list")

    def unary(name: str, x: Value) -> Value:
        if name == "scale":
            return pd.scale(x, op.attr("scale", 0.0))
        return activated(x, "gelu_tanh" if name == "gelu" else name)

    if outer in _BINARY:
        intermediate = unary(inner, op["Y"])
        return {"Out": as_plain(op, outer, Y=intermediate), "IntermediateOut": intermediate}
    if inner not in _BINARY:
        raise IrtoolError(f"functor_list must name one of {', '.join(_BINARY)}")
    intermediate = as_plain(op, inner)
    return {"Out": unary(outer, intermediate), "IntermediateOut": intermediate}


@rule("fused_elemwise_activation_grad", "fused_elemwise_add_activation_grad", unused=[gradient_name("IntermediateOut")])
def elemwise_activation_gradient(op: LegacyOp) -> Outputs:
    """It has an output for the gradient of a forward output, which nothing reads."""
    return reverse(op)


@rule("transfer_layout")
def transfer_layout(op: LegacyOp) -> Outputs:
    layouts = op.attr("src_layout", -1), op.attr("dst_layout")
    if layouts not in _PERMUTATIONS:
        raise IrtoolError("only a transfer between NCHW and NHWC is supported")
    return {"Out": pd.transpose(op["X"], perm=_PERMUTATIONS[layouts])}
