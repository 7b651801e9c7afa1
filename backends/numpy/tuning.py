"""Rewrites an optimised program for NumPy, where each op is a pass over memory and each large result costs."""

import collections
import math
from collections.abc import Sequence
from typing import Any

from ...ir import prim
from ...ir.core import Op, Value
from ...ir.opdef import Family, OpDef, computes
from ...ir.program import Program
from ...ir.sizes import Size, product
from ...ir.types import FLOATS, DType, TensorType
from ...passes.optimise import canonicalize
from ...passes.rewrite import op_pattern, pattern, rewrite
from .depthwise import depthwise_weight_gradient
from .sums import sum_of_products

_FULL_FLOATS = (DType.f32, DType.f64)  # a product in 16 bits is rounded before it is summed


def _summed_products(x: Value, y: Value, *, axes: Sequence[int]) -> TensorType:
    summed: TensorType = prim.reduce_sum.function(x, axes=axes)
    return summed


def _summed_taps(
    x: Value,
    g: Value,
    *,
    window: Sequence[int],
    size: Sequence[Size],
    strides: Sequence[int],
    padding: Sequence[Size],
    dilations: Sequence[int],
    spread: Sequence[int],
) -> TensorType:
    return TensorType(x.dtype, (*window, x.shape[-1]))


SUM_OF_PRODUCTS: OpDef[..., Value] = OpDef("numpy.sum_of_products", _summed_products, Family.CONTRACTION)
WEIGHT_GRADIENT: OpDef[..., Value] = OpDef("numpy.depthwise_weight_gradient", _summed_taps, Family.CONTRACTION)
computes(SUM_OF_PRODUCTS)(sum_of_products)
computes(WEIGHT_GRADIENT)(depthwise_weight_gradient)


def tune(program: Program) -> None:
    rewrite(program, [_lone_tap, _sum_over_windows, _sum_of_products, *canonicalize.PATTERNS])
    _compare_early(program)


@op_pattern(prim.windows)
def _lone_tap(op: Op) -> Value | None:
    """The weight gradient of a 1x1 convolution reads its input as it is."""
    is_plain = {*op["window"], *op["strides"], *op["spread"]} == {1} and set(op["padding"]) == {0}
    is_whole = op["size"] == op["x"].shape[1:-1]
    return prim.reshape(op["x"], shape=op.result.shape) if is_plain and is_whole else None


def _factors(x: Value) -> Sequence[Value]:
    """The two tensors that `x` is the product of, if only one op needs that product."""
    op = x.made_by(prim.mul)
    return op.operands if op and len(op.operands) == 2 and len(x.users) == 1 and x.dtype in _FULL_FLOATS else ()


@pattern(prim.reduce_sum)
def _sum_of_products(x: Value, *, axes: Sequence[int]) -> Value | None:
    factors = _factors(x)
    return SUM_OF_PRODUCTS(*factors, axes=axes) if factors and factors[0].shape == factors[1].shape else None


@op_pattern(prim.reduce_sum)
def _sum_over_windows(op: Op) -> Value | None:
    """The weight gradient of a depthwise convolution, whose windows would be many times the size of its input."""
    factors = _factors(op["x"])
    if not factors or op["axes"] != (0,):
        return None
    patches, g = factors
    flattening = patches.made_by(prim.reshape)
    windows = flattening and flattening["x"].made_by(prim.windows)
    if not windows or len(windows["window"]) != 2 or windows["fill"] != 0:
        return None
    x = windows["x"]
    shape = (x.shape[0], *windows["size"], x.shape[-1])
    pixels, taps = product(shape[:-1]), math.prod(windows["window"])
    if (patches.shape, g.shape) != ((pixels, taps, shape[-1], 1), (pixels, 1, shape[-1], 1)):
        return None
    geometry: dict[str, Any] = {name: each for name, each in windows.arguments.items() if name not in ("x", "fill")}
    return prim.reshape(WEIGHT_GRADIENT(x, prim.reshape(g, shape=shape), **geometry), shape=op.result.shape)


def _compare_early(program: Program) -> None:
    """Move each comparison with a number up to the op that makes its tensor.

    The backward pass of an activation asks which side of a kink its input was on. If that is found while the input is
    in the cache, only the answer is kept, and the next op may write over the input.
    """
    body = program.body
    comparisons = collections.defaultdict(list)
    for op in body:
        is_with_number = any(isinstance(x, int | float) for x in op.arguments.values())
        if op.definition in (prim.lt, prim.le) and is_with_number and op.operands[0].dtype in FLOATS:
            comparisons[op.operands[0].op].append(op)
    for maker in filter(None, comparisons):
        if maker.definition.family is not Family.POINTWISE:
            continue
        for op in comparisons[maker]:
            # The two change places, which leaves the comparison just after its maker.
            body.insert(op, before=maker)
            body.insert(maker, before=op)
