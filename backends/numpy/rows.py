"""`prim.put_row` in time that does not depend on the number of rows."""

import numpy as np

from ...ir.types import Array


class _Spacious(np.ndarray):
    """Memory that was made here, with room for more rows than its array has."""


def put_row_in_place(x: Array, row: Array, index: int) -> Array:
    """Nothing else may need `x`. It is moved if it is not the start of spacious memory, or has filled that."""
    length = max(len(x), index + 1)
    memory = x.base
    if not isinstance(memory, _Spacious) or len(memory) < length:
        memory = _Spacious((2 * length, *x.shape[1:]), x.dtype)
        memory[: len(x)] = x
    memory[index] = row
    return np.ndarray((length, *x.shape[1:]), x.dtype, memory)
