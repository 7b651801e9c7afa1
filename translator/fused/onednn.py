"""The steps that oneDNN's kernels take before and after their main work."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from ...ir import pd
from ...ir.core import Value
from .pieces import activated, scaled


def _hard_swish(x: Value, alpha: float, beta: float) -> Value:
    """Before Paddle 2.5 it had no parameters."""
    if (alpha, beta) == (0, 0) or (math.isclose(alpha, 1 / 6, rel_tol=1e-6) and beta == 0.5):
        return pd.hardswish(x)
    return pd.multiply(x, pd.hardsigmoid(x, slope=alpha, offset=beta))


def _leaky_relu(x: Value, alpha: float, beta: float) -> Value:
    return pd.leaky_relu(x, negative_slope=alpha) if alpha else pd.relu(x)


# Those that `activated` lacks, or that heed `fuse_alpha` and `fuse_beta`.
_ACTIVATIONS: dict[str, Callable[[Value, float, float], Value]] = {
    "abs": lambda x, alpha, beta: pd.abs(x),
    "clip": pd.clip,
    "gelu_erf": lambda x, alpha, beta: pd.gelu(x),
    "hard_sigmoid": lambda x, alpha, beta: pd.hardsigmoid(x, slope=alpha, offset=beta),
    "hard_swish": _hard_swish,
    "leaky_relu": _leaky_relu,
    "mish": lambda x, alpha, beta: pd.mish(x),
    "relu": _leaky_relu,
    # Before Paddle 2.5 the upper bound was alpha.
    "relu6": lambda x, alpha, beta: pd.clip(x, alpha, beta) if beta else pd.clip(x, 0.0, alpha),
    "sqrt": lambda x, alpha, beta: pd.sqrt(x),
    "swish": lambda x, alpha, beta: pd.swish(x) if alpha == 1 else pd.multiply(x, pd.sigmoid(pd.scale(x, alpha))),
}


def after_work(y: Value, attribute: Callable[[str, Any], Any]) -> Value:
    """The activation, the factor and the new shape that were fused into an op, in that order.

    `attribute` reads one of the op's, given its name and its default.
    """
    name = attribute("fuse_activation", "")
    if name in _ACTIVATIONS:
        y = _ACTIVATIONS[name](y, attribute("fuse_alpha", 0.0), attribute("fuse_beta", 0.0))
    else:
        y = activated(y, name)
    y = scaled(y, attribute("fused_output_scale", 1.0))
    if axes := attribute("fused_unsqueeze2_axes", ()):
        y = pd.unsqueeze(y, axes)
    shape = attribute("fused_reshape2_shape", ())
    return pd.reshape(y, shape) if shape else y


def operand_view(x: Value, shape: Sequence[int], order: Sequence[int]) -> Value:
    """What a product reads. Either step alone is left out."""
    return pd.transpose(pd.reshape(x, shape), perm=order) if shape and order else x


def result_view(y: Value, shape: Sequence[int], order: Sequence[int]) -> Value:
    """What a product gives."""
    return pd.reshape(pd.transpose(y, perm=order), shape) if shape and order else y
