"""The gradient of each primitive, and of the few composites whose bodies would give a worse one.

A rule takes the gradient `g` of the result `out`, and then the op's own arguments. Ties go as they do in Paddle.
"""

from . import composites, contractions, pointwise, reductions, solvers, views  # noqa: F401 (they fill DERIVATIVES)
from ._table import DERIVATIVES, derivative, unbroadcast
from .composites import STRAIGHT_THROUGH

__all__ = ["DERIVATIVES", "STRAIGHT_THROUGH", "derivative", "unbroadcast"]
