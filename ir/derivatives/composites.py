"""Gradients of the few composites whose bodies would give a worse one, or not the one that Paddle gives."""

import math

from .. import pd, prim
from ..opdef import as_tuple
from ._table import derivative

derivative(pd.sigmoid, x=lambda g, out, x: g * out * (1.0 - out))
derivative(pd.softmax, x=lambda g, out, x, axis: out * (g - pd.sum(g * out, [axis], keepdim=True)))
derivative(pd.log_softmax, x=lambda g, out, x, axis: g - prim.exp(out) * pd.sum(g, [axis], keepdim=True))
derivative(pd.share_data)
derivative(pd.lgamma, x=lambda g, out, x: g * pd.digamma(x))
derivative(pd.erfinv, x=lambda g, out, x: g * prim.exp(out * out) * (math.sqrt(math.pi) / 2))
derivative(
    pd.bce_loss,
    # A probability that has saturated is still pushed back.
    input=lambda g, out, input, label: g * (input - label) / prim.maximum((1.0 - input) * input, 1e-12),
    label=lambda g, out, input, label: g * (pd.bce_loss(input, label * 0.0 + 1.0) - pd.bce_loss(input, label * 0.0)),
)
# Quantisation-aware training takes rounding to have a slope of one.
STRAIGHT_THROUGH = (
    pd.fake_quantize_dequantize_abs_max,
    pd.fake_channel_wise_quantize_dequantize_abs_max,
    pd.fake_quantize_dequantize_moving_average_abs_max,
)
for _quantizer in STRAIGHT_THROUGH:
    derivative(_quantizer, x=lambda g, out, **_: as_tuple(g)[0])
