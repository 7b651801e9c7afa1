"""Matrix products."""

import functools
from collections.abc import Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ._common import positions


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
    """The inner product of two vectors, or of each pair of rows of two matrices."""
    if x.rank != y.rank or x.rank not in (1, 2):
        raise IrtoolError(f"cannot take the dot product of {x.type} and {y.type}")
    return prim.reshape(prim.reduce_sum(x * y, axes=(x.rank - 1,)), shape=x.shape[:-1])


@composite
def multi_dot(x: Sequence[Value]) -> Value:
    """The product of several matrices, from left to right."""
    return functools.reduce(matmul, x)


@composite
def addmm(input: Value, x: Value, y: Value, *, beta: float = 1.0, alpha: float = 1.0) -> Value:
    """`alpha * matmul(x, y) + beta * input`."""
    return matmul(x, y) * alpha + input * beta


@composite
def bilinear(x: Value, y: Value, weight: Value, bias: Value | None) -> Value:
    """`x[n] @ weight[k] @ y[n]` for each `n` and `k`."""
    forms = prim.move_axis(prim.reduce_sum(matmul(x, weight) * y, axes=(2,)), 0, 1)
    forms = prim.reshape(forms, shape=forms.shape[:2])
    return forms if bias is None else forms + bias


@composite
def kron(x: Value, y: Value) -> Value:
    """The Kronecker product: a block `element * y` for each element of `x`."""
    rank = max(x.rank, y.rank)
    outer, inner = ((1,) * (rank - each.rank) + each.shape for each in (x, y))
    x = prim.reshape(x, shape=[each for size in outer for each in (size, 1)])
    y = prim.reshape(y, shape=[each for size in inner for each in (1, size)])
    return prim.reshape(x * y, shape=[a * b for a, b in zip(outer, inner)])


@composite
def cross(x: Value, y: Value, *, axis: int = 9) -> Value:
    """Axis 9 stands for the first one of size 3."""
    if axis == 9:
        candidates = (each for each, size in enumerate(x.shape) if size == 3 or not isinstance(size, int))
        axis = next(candidates, x.rank - 1)
    axis = prim.axis_of(axis, x.rank)
    for each in x, y:
        prim.require_equal(each.shape[axis], 3, f"axis {axis} of {each.type} does not hold vectors of 3")

    def turned(vectors: Value, by: int) -> Value:
        return prim.take(vectors, (positions(3, 0, 1) + by) % 3, axis=axis, checked=False)

    return turned(x, 1) * turned(y, 2) - turned(x, 2) * turned(y, 1)
