"""The gradient of each primitive, and of the few composites whose bodies would give a worse one.

A rule takes the gradient `g` of the result `out`, and then the op's own arguments. Ties go as they do in Paddle.
The next derivative reverses the ops that a rule built, so those must have the right slope too, even where `g` is zero.
"""

from . import complex_parts, composites, contractions, normalization, pointwise, random, reductions, solvers, views  # noqa: F401
from ._table import DERIVATIVES, RIGHT_FOR_COMPLEX, STAND_INS, derivative, unbroadcast
from .composites import STRAIGHT_THROUGH

__all__ = ["DERIVATIVES", "RIGHT_FOR_COMPLEX", "STAND_INS", "STRAIGHT_THROUGH", "derivative", "unbroadcast"]
