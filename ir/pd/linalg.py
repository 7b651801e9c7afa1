"""Matrix products."""

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite


@composite
def matmul(x: Value, y: Value, *, transpose_x: bool = False, transpose_y: bool = False) -> Value:
    """NumPy's `matmul`: batch axes broadcast, and a vector is a row on the left and a column on the right."""
    if not x.rank or not y.rank:
        raise IrtoolError(f"cannot multiply {x.type} by {y.type}")
    rows, columns = _as_rows(x, transpose_x), _as_rows(y, not transpose_y)
    prim.require_equal(rows.shape[-1], columns.shape[-1], f"cannot multiply {x.type} by {y.type}")
    batch = prim.broadcast_shapes([rows.shape[:-2], columns.shape[:-2]])
    if columns.rank > 2:
        rows, columns = (prim.broadcast(each, shape=batch + each.shape[-2:]) for each in (rows, columns))
    result = prim.matmul(rows, columns)
    kept = [size for size, operand in zip(result.shape[-2:], (x, y)) if operand.rank > 1]
    return result if len(kept) == 2 else prim.reshape(result, shape=(*batch, *kept))


def _as_rows(x: Value, transposed: bool) -> Value:
    if x.rank == 1:
        return prim.reshape(x, shape=(1, *x.shape))
    return prim.move_axis(x, -1, -2) if transposed else x


@composite
def dot(x: Value, y: Value) -> Value:
    if x.rank != y.rank or x.rank not in (1, 2):
        raise IrtoolError(f"cannot take the dot product of {x.type} and {y.type}")
    return prim.reshape(prim.reduce_sum(x * y, axes=(x.rank - 1,)), shape=x.shape[:-1])
