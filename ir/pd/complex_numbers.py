"""Making complex tensors, and taking them apart. `_on_complex` says what other ops mean for them."""

import math

from .. import prim
from ..core import Value
from ..opdef import composite
from ..types import COMPLEX
from ._stretching import aligned


@composite
def complex(real: Value, imag: Value) -> Value:
    """The two parts broadcast."""
    parts = aligned(real, imag)
    shape = prim.broadcast_shapes([part.shape for part in parts])
    return prim.complex(*(part if part.shape == shape else prim.broadcast(part, shape=shape) for part in parts))


@composite
def real(x: Value) -> Value:
    """A real tensor is its own real part."""
    return prim.real(x) if x.dtype in COMPLEX else x


@composite
def imag(x: Value) -> Value:
    """That of a real tensor is zero."""
    return prim.imag(x) if x.dtype in COMPLEX else prim.full(0, shape=x.shape, dtype=x.dtype)


@composite
def conj(x: Value) -> Value:
    """The imaginary part changes its sign."""
    return complex(real(x), -imag(x)) if x.dtype in COMPLEX else x


@composite
def angle(x: Value) -> Value:
    """In radians, from -pi to pi. At zero its gradient is zero."""
    a, b = real(x), imag(x)
    if x.dtype not in COMPLEX:
        return prim.where(a < 0, math.pi, prim.where(prim.ne(a, a), a, b))
    is_zero = prim.eq(a, 0) & prim.eq(b, 0)
    away_from_zero = prim.where(1.0 / a < 0, prim.full(-1, shape=(), dtype=a.dtype), 1)
    return prim.atan2(prim.where(is_zero, b * 0.0, b), prim.where(is_zero, away_from_zero, a))


@composite
def as_complex(x: Value) -> Value:
    """The last axis holds the two parts."""
    prim.require_equal(x.shape[-1] if x.rank else 1, 2, f"the last axis of {x.type} does not hold pairs")
    parts = (prim.slice(x, axis=x.rank - 1, start=place, size=1) for place in (0, 1))
    return complex(*(prim.reshape(part, shape=x.shape[:-1]) for part in parts))


@composite
def as_real(x: Value) -> Value:
    """A new last axis holds the two parts."""
    return prim.concat([prim.reshape(part, shape=(*x.shape, 1)) for part in (real(x), imag(x))], axis=x.rank)
