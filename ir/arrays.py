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
