"""Gradients of random ops. As in Paddle, none passes from a draw to the parameters of its distribution."""

from .. import pd, prim
from ..core import Value
from ._table import derivative

for _draw in pd.poisson, pd.standard_gamma, pd.dirichlet:
    derivative(_draw)


def _through_softmax(g: Value, out: Value, key: Value, x: Value, temperature: float, hard: bool, axis: int) -> Value:
    shares = pd.gumbel_softmax(key, x, temperature=temperature, axis=axis) if hard else out
    return shares * (g - pd.sum(g * shares, [prim.axis_of(axis, x.rank)], keepdim=True)) / temperature


derivative(pd.gumbel_softmax, x=_through_softmax)
