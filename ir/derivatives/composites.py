"""Gradients of the few composites whose bodies would give a worse one, or not the one that Paddle gives."""

import math

from .. import pd, prim
from ..core import Value
from ..internal_ops import once_per_edge, put_extremes
from ..opdef import as_tuple
from ..types import DType
from ._table import derivative


def _over_argument(bessel: Value, x: Value) -> Value:
    """A Bessel function of order 1 over `x`, which tends to a half at zero."""
    return prim.where(prim.eq(x, 0), 0.5, bessel / prim.where(prim.eq(x, 0), 1, x))


derivative(pd.sigmoid, x=lambda g, out, x: g * out * (1.0 - out))
# The third derivative of its body overflows in float32, from about -44 down.
derivative(pd.silu, x=lambda g, out, x: g * (out + pd.sigmoid(x) * (1.0 - out)))
derivative(pd.softmax, x=lambda g, out, x, axis: out * (g - pd.sum(g * out, [axis], keepdim=True)))
derivative(pd.log_softmax, x=lambda g, out, x, axis: g - prim.exp(out) * pd.sum(g, [axis], keepdim=True))
derivative(pd.share_data)
derivative(pd.lgamma, x=lambda g, out, x: g * pd.digamma(x))
derivative(pd.digamma, x=lambda g, out, x: g * pd.polygamma(x, n=1))
derivative(pd.polygamma, x=lambda g, out, x, n: g * pd.polygamma(x, n=n + 1))
derivative(pd.i0, x=lambda g, out, x: g * pd.i1(x))
derivative(pd.i0e, x=lambda g, out, x: g * (pd.i1e(x) - prim.where(x < 0, -out, out)))  # at zero, Paddle's side
derivative(pd.i1, x=lambda g, out, x: g * (pd.i0(x) - _over_argument(out, x)))
derivative(pd.i1e, x=lambda g, out, x: g * (pd.i0e(x) - _over_argument(out, x) - out * pd.sign(x)))
derivative(pd.erfinv, x=lambda g, out, x: g * prim.exp(out * out) * (math.sqrt(math.pi) / 2))
derivative(
    pd.bce_loss,
    # A probability that has saturated is still pushed back.
    input=lambda g, out, input, label: g * (input - label) / prim.maximum((1.0 - input) * input, 1e-12),
    label=lambda g, out, input, label: g * (pd.bce_loss(input, label * 0.0 + 1.0) - pd.bce_loss(input, label * 0.0)),
)
# At a kink these take the side that Paddle takes.
derivative(pd.leaky_relu, x=lambda g, out, x, negative_slope: prim.where(x < 0, g * negative_slope, g))
derivative(pd.softshrink, x=lambda g, out, x, threshold: prim.where(prim.abs(x) > threshold, g, 0))
derivative(
    pd.soft_relu,
    x=lambda g, out, x, threshold: prim.where((x >= -threshold) & (x < threshold), g * pd.sigmoid(x), 0),
)
derivative(pd.logit, x=lambda g, out, x, eps: prim.where((x < eps) | (x > 1 - eps), 0, g / (x * (1.0 - x))))


def _unextreme(
    g: Value, out: Value, x: Value, places: Value, updates: Value, include_self: bool, shares: bool, **_: bool
) -> tuple[Value, Value]:
    """The gradients of `x` and of `updates`."""

    def per_place(flags: Value) -> Value:
        return prim.scatter(pd.full_like(g, 0), places, prim.cast(flags, dtype=g.dtype), axis=0)

    update_wins = prim.eq(updates, prim.take(out, places, axis=0))
    is_untouched = prim.eq(per_place(prim.full(True, shape=places.shape, dtype=DType.bool)), 0)
    own_ties = prim.eq(x, out)  # Paddle sets a share aside for it even if it is not included
    own_wins = own_ties | is_untouched if include_self else is_untouched
    if shares:
        g = g / prim.maximum(per_place(update_wins) + prim.cast(own_ties, dtype=g.dtype), 1)
    return prim.where(own_wins, g, 0), prim.where(update_wins, prim.take(g, places, axis=0), 0)


def _divided_among_copies(g: Value, out: Value, rows: Value, edges: Value) -> Value:
    ordered, _ = pd.argsort(edges)
    copies = pd.searchsorted(ordered, edges, right=True) - pd.searchsorted(ordered, edges)
    return g / prim.along(prim.convert(copies, g.dtype), 0, g.rank)


derivative(once_per_edge, rows=_divided_among_copies)
derivative(
    put_extremes,
    x=lambda g, out, **arguments: _unextreme(g, out, **arguments)[0],
    updates=lambda g, out, **arguments: _unextreme(g, out, **arguments)[1],
)
# Quantisation-aware training takes rounding to have a slope of one.
STRAIGHT_THROUGH = (
    pd.fake_quantize_dequantize_abs_max,
    pd.fake_channel_wise_quantize_dequantize_abs_max,
    pd.fake_quantize_dequantize_moving_average_abs_max,
)
for _quantizer in STRAIGHT_THROUGH:
    derivative(_quantizer, x=lambda g, out, **_: as_tuple(g)[0])
