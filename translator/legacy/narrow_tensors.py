"""How oneDNN's kernels compute in 8 bits, and in bfloat16.

An 8-bit tensor holds its real values times a scale, which the ops that write and read it each have as an attribute.
"""

from collections.abc import Callable, Sequence

from ...ir import pd
from ...ir.core import Value
from ...ir.types import DType
from ..fused.pieces import as_dtype, rounded_to_even, scaled
from .legacy_op import LegacyOp

LEVELS = {DType.i8: (-128, 127), DType.u8: (0, 255)}


def as_floats(x: Value) -> Value:
    return pd.cast(x, dtype=DType.f32) if x.dtype in LEVELS else x


def real_values(op: LegacyOp, x: Value, scale: str) -> Value:
    """What an input stands for. `scale` names its attribute, which counts only for 8 bits."""
    factor = op.attr(scale, 1.0)
    return scaled(as_floats(x), 1 / factor) if x.dtype in LEVELS else x


def saturated(y: Value, dtype: DType) -> Value:
    return pd.cast(pd.clip(rounded_to_even(y), *LEVELS[dtype]), dtype=dtype) if dtype in LEVELS else as_dtype(y, dtype)


def stored(op: LegacyOp, y: Value, dtype: DType, scale: str = "Scale_out") -> Value:
    """The opposite of `real_values`."""
    factor = op.attr(scale, 1.0)
    return saturated(scaled(y, factor) if dtype in LEVELS else y, dtype)


def result_dtype(op: LegacyOp, x: Value) -> DType:
    """That of a product or a convolution of `x`."""
    is_forced = op.attr("force_fp32_output", False)
    if x.dtype not in (*LEVELS, DType.bf16):
        return x.dtype
    if is_forced or x.dtype is DType.bf16:
        return DType.f32 if is_forced else DType.bf16
    activations = op.attr("fuse_activation", ""), op.attr("activation_type", "")
    return DType.u8 if {"relu", "relu6"}.intersection(activations) else DType.i8


def weighted(
    op: LegacyOp, x: Value, weight: Value, product: Callable[[Value, Value], Value], axes: tuple[int, int]
) -> Value:
    """The real values of a product with a weight. `axes` are those of the outputs in the weight and in the product.

    The kernel rounds the stored weight as it starts. For 8 bits that has one scale, or one for each output.
    """
    if x.dtype is DType.bf16:
        dtype = result_dtype(op, x)
        return product(as_dtype(x, dtype), as_dtype(as_dtype(weight, DType.bf16), dtype))
    if x.dtype not in LEVELS:
        return product(x, weight)
    scales, input_scale = op.attr("Scale_weights", (1.0,)), op.attr("Scale_in", 1.0)
    levels = saturated(_times_each(as_floats(weight), scales, axes[0]), DType.i8)
    # A filter of zeros may have a scale of zero.
    steps = [1 / (input_scale * scale) if scale else 0.0 for scale in scales]
    return _times_each(product(as_floats(x), as_floats(levels)), steps, axes[1])


def _times_each(x: Value, factors: Sequence[float], axis: int) -> Value:
    shape = [len(factors)] + [1] * (x.rank - 1 - axis % x.rank)
    return pd.multiply(x, pd.assign_value(shape=shape, dtype=x.dtype, values=factors))
