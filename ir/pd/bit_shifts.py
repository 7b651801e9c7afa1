"""Shifts of integers, as products and quotients with powers of two."""

from .. import prim
from ..core import Value
from ..opdef import composite
from ..types import INTEGERS, DType
from ._stretching import aligned


def _power_of_two(exponent: Value) -> Value:
    """Exponents beyond the dtype's bits count as the nearest within them."""
    dtype, bits = exponent.dtype, 8 * exponent.dtype.itemsize
    prim.check_dtype("a shift", dtype, INTEGERS)
    powers = prim.constant([dtype.convert(2**each) for each in range(bits)], shape=(bits,), dtype=dtype)
    return prim.take(powers, prim.convert(prim.clamp(exponent, 0, bits - 1), DType.i32), axis=0, checked=False)


def _is_within_bits(count: Value) -> Value:
    return (count >= 0) & (count < 8 * count.dtype.itemsize)


@composite
def bitwise_left_shift(x: Value, y: Value, *, is_arithmetic: bool = True) -> Value:
    """A shift that is negative, or as long as the dtype, gives 0. Both kinds of shift are the same to the left."""
    x, y = aligned(x, y)
    return prim.where(_is_within_bits(y), x * _power_of_two(y), 0)


@composite
def bitwise_right_shift(x: Value, y: Value, *, is_arithmetic: bool = True) -> Value:
    """A shift that is negative, or as long as the dtype, gives 0, or -1 if it is arithmetic and `x` is negative."""
    x, y = aligned(x, y)
    # The first place is shifted apart, since the highest power of two is negative.
    halved = x // 2 if is_arithmetic else (x // 2) & x.dtype.limits[1]
    shifted = prim.where(prim.eq(y, 0), x, halved // _power_of_two(prim.minimum(y, 8 * y.dtype.itemsize - 1) - 1))
    beyond = prim.minimum(prim.maximum(x, -1), 0) if is_arithmetic and x.dtype is not DType.u8 else 0
    return prim.where(_is_within_bits(y), shifted, beyond)
