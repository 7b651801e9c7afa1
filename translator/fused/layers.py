"""The layers that Paddle's inference optimiser makes for a CPU or a GPU."""

import functools
from collections.abc import Sequence
from typing import Any

from ...ir import pd
from ...ir.core import Value
from ...ir.errors import IrtoolError
from .pieces import activated, plus, plus_bias

# A weight gets this many more rows and columns, for the sake of the cache.
FC_PADDING = 4


def fc(
    input: Value,
    w: Value,
    bias: Value | None,
    *,
    in_num_col_dims: int = 1,
    activation_type: str = "",
    padding_weights: bool = False,
) -> Value:
    """A linear layer. The rows of the input are its first `in_num_col_dims` axes."""
    if activation_type not in ("", "relu"):
        raise IrtoolError(f"activation_type={activation_type} is not supported")
    if padding_weights:
        w = pd.slice(w, [0, 0], [-FC_PADDING] * 2, axes=[0, 1])
    rows = pd.flatten(input, start_axis=in_num_col_dims, stop_axis=-1)
    return activated(plus_bias(pd.matmul(rows, w), bias), activation_type)


def fused_gemm_epilogue(
    x: Value, y: Value, bias: Value, *, trans_x: bool = False, trans_y: bool = False, activation: str = "none"
) -> Value:
    """A linear layer in cuBLAS, whose GELU is the one with tanh."""
    product = pd.matmul(x, y, transpose_x=trans_x, transpose_y=trans_y)
    return activated(plus_bias(product, bias), "gelu_tanh" if activation == "gelu" else activation)


def fused_conv2d_add_act(
    input: Value,
    filter: Value,
    bias: Value | None,
    residual_data: Value | None,
    *,
    strides: Sequence[int] = (1, 1),
    paddings: Sequence[int] = (0, 0),
    padding_algorithm: str = "EXPLICIT",
    dilations: Sequence[int] = (1, 1),
    groups: int = 1,
    data_format: str = "NCHW",
    activation: str = "relu",
    split_channels: Sequence[int] = (),
) -> tuple[Value, Sequence[Value]]:
    """The result, and its parts along the channels. If the input has its channels last, so has the filter."""
    channels = -1 if data_format == "NHWC" else 1
    if channels == -1:
        filter = pd.transpose(filter, perm=(0, 3, 1, 2))
    window: dict[str, Any] = {"strides": strides, "paddings": paddings, "dilations": dilations}
    y = pd.conv2d(input, filter, padding_algorithm=padding_algorithm, groups=groups, data_format=data_format, **window)
    y = activated(plus(plus_bias(y, bias, channels), residual_data), activation)
    return y, pd.split(y, split_channels, channels) if split_channels else ()


def skip_layernorm(
    x: Value, y: Value, scale: Value | None, bias: Value | None, *, epsilon: float = 1e-5, begin_norm_axis: int = -1
) -> Value:
    """The layer norm of a sum."""
    return pd.layer_norm(pd.add(x, y), scale, bias, epsilon=epsilon, begin_norm_axis=begin_norm_axis)


def fused_fc_elementwise_layernorm(
    x: Value,
    w: Value,
    y: Value,
    bias0: Value | None,
    scale: Value | None,
    bias1: Value | None,
    *,
    x_num_col_dims: int = 1,
    activation_type: str = "",
    epsilon: float = 1e-5,
    begin_norm_axis: int = 1,
) -> Value:
    """`fc` and then `skip_layernorm`."""
    linear = fc(x, w, bias0, in_num_col_dims=x_num_col_dims, activation_type=activation_type)
    return skip_layernorm(linear, y, scale, bias1, epsilon=epsilon, begin_norm_axis=begin_norm_axis)


def fused_embedding_eltwise_layernorm(
    ids: Sequence[Value], embs: Sequence[Value], bias: Value, scale: Value, *, epsilon: float = 1e-5
) -> Value:
    """The layer norm of a sum of embeddings. Ids are `[batch, step]` or `[batch, step, 1]`."""
    indices = [pd.squeeze(each, [2]) if each.rank == 3 else each for each in ids]
    rows = [pd.embedding(index, table) for index, table in zip(indices, embs, strict=True)]
    return pd.layer_norm(functools.reduce(pd.add, rows), scale, bias, epsilon=epsilon, begin_norm_axis=-1)
