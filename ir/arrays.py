"""NumPy's side of the element types. Importing this gives NumPy the name "bfloat16"."""

from typing import Any

import ml_dtypes
import numpy as np

from .types import Array

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


def is_float(dtype: np.dtype[Any]) -> bool:
    """Use this, and not `dtype.kind`, which is "V" for bfloat16."""
    return dtype.kind == "f" or dtype == BFLOAT16


def widened(x: Array) -> Array:
    """`x` in float32 if it is of a 16-bit float type, and otherwise as it is."""
    return x.astype("float32") if x.itemsize == 2 and is_float(x.dtype) else x


def as_pairs(x: Array) -> Array:
    """The two parts of `x` along a new last axis if it is complex, and otherwise `x` itself."""
    return np.stack([x.real, x.imag], -1) if x.dtype.kind == "c" else x


def bits_as_bfloat16(x: Array) -> Array:
    """A view of `x` as bfloat16 if it is in one of that type's disguises, and otherwise `x` itself.

    Paddle holds the bits as uint16, and `numpy.save` stores them as two untyped bytes.
    """
    if x.dtype.name == "uint16":
        x = x.astype("uint16", copy=False)  # in this machine's byte order
    return x.view(BFLOAT16) if x.dtype in ("uint16", "V2") else x


def bfloat16_as_bits(x: Array) -> Array:
    """A view of `x` as uint16 if it is bfloat16, for libraries that lack the type; and otherwise `x` itself."""
    return x.view("uint16") if x.dtype == BFLOAT16 else x


def seed_array(seed: int) -> Array:
    return np.array(seed % 2**64, "uint64").astype("int64")
