"""Paddle 3's predictor may run an op in place although others still read its operand.

A result of oneDNN's reaches any other op through a conversion that shares its memory, and the pass that chooses ops to
run in place takes that for a copy. It skips an op that has the attribute `is_inplace`, which changes nothing else.
"""

from ...ir.types import DType

# These ops have a form that works in place, in Paddle 3.3. oneDNN runs the second group for float32, never in place.
_AT_RISK = frozenset(
    """acos acosh addmm affine_channel asin asinh assign atan atanh bce_loss bitwise_and bitwise_not bitwise_or
    bitwise_xor cast ceil cos cosh cross_entropy_with_softmax cumprod cumsum digamma divide dropout equal erf erfinv
    expm1 fill_diagonal fill_diagonal_tensor floor floor_divide greater_equal greater_than hardtanh identity_loss
    index_add index_put l1_norm lerp less_equal less_than lgamma log log10 log1p log2 logical_and logical_not logical_or
    logical_xor logit not_equal pow put_along_axis reciprocal remainder renorm round rsqrt scatter set_value
    set_value_with_tensor sigmoid_cross_entropy_with_logits silu sin sinh square tan thresholded_relu tril triu trunc
    unsqueeze where""".split()
)
_AT_RISK_UNLESS_FLOAT32 = frozenset(
    """abs add clip elu exp flatten leaky_relu multiply relu reshape scale sigmoid softmax sqrt squeeze subtract
    tanh""".split()
)


def may_overwrite_operand(name: str, dtype: DType | None) -> bool:
    return name in _AT_RISK or (name in _AT_RISK_UNLESS_FLOAT32 and dtype is not DType.f32)
