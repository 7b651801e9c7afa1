"""Diagonals and triangles of matrices. A positive offset is above the main diagonal."""

from .. import axes, prim, sizes
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ..sizes import Size
from ..types import DType, Scalar
from ._common import check_rank, positions
from .indexing import nonzero


def _diagonals(x: Value) -> Value:
    if x.rank < 2:
        raise IrtoolError(f"{x.type} is not a matrix")
    return positions(x.shape[-1], 1, 2) - positions(x.shape[-2], 0, 2)


@composite
def tril(x: Value, *, diagonal: int = 0) -> Value:
    """The last two axes, with zeros above a diagonal. A positive `diagonal` is above the main one."""
    return prim.where(_diagonals(x) <= diagonal, x, 0)


@composite
def triu(x: Value, *, diagonal: int = 0) -> Value:
    """The last two axes, with zeros below a diagonal. A positive `diagonal` is above the main one."""
    return prim.where(_diagonals(x) >= diagonal, x, 0)


@composite
def tril_indices(*, rows: int, cols: int, offset: int = 0, dtype: DType = DType.i64) -> Value:
    """The rows and the columns of the elements that `tril` keeps, as two rows."""
    return _indices(tril(prim.full(True, shape=(rows, cols), dtype=DType.bool), diagonal=offset), dtype)


@composite
def triu_indices(*, row: int, col: int, offset: int = 0, dtype: DType = DType.i64) -> Value:
    """The rows and the columns of the elements that `triu` keeps, as two rows."""
    return _indices(triu(prim.full(True, shape=(row, col), dtype=DType.bool), diagonal=offset), dtype)


def _indices(mask: Value, dtype: DType) -> Value:
    return prim.convert(prim.transpose(nonzero(mask), perm=(1, 0)), dtype)


def _matrices_last(rank: int, rows: int, columns: int) -> list[int]:
    pair = prim.axes_of((rows, columns), rank)
    if rank < 2 or pair[0] == pair[1]:
        raise IrtoolError(f"the axes {rows} and {columns} of a tensor of rank {rank} do not make a matrix")
    return [*(axis for axis in range(rank) if axis not in pair), *pair]


def _length(rows: Size, columns: Size, offset: int) -> Size:
    return sizes.maximum(sizes.minimum(rows + min(offset, 0), columns - max(offset, 0)), 0)


@composite
def diagonal(x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """The diagonal of the matrices that two axes span. It becomes the last axis."""
    x = prim.transpose(x, perm=_matrices_last(x.rank, axis1, axis2))
    *batch, rows, columns = x.shape
    places = positions(_length(rows, columns, offset), 0, 1) * (columns + 1) + max(offset, 0) - min(offset, 0) * columns
    return prim.take(prim.reshape(x, shape=(*batch, rows * columns)), places, axis=len(batch), checked=False)


@composite
def trace(x: Value, *, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Value:
    """Unlike `diagonal`, Paddle takes the earlier axis for the rows whichever is named first."""
    rows, columns = sorted(prim.axes_of((axis1, axis2), x.rank))
    line = diagonal(x, offset=offset, axis1=rows, axis2=columns)
    return prim.reshape(prim.reduce_sum(line, axes=(line.rank - 1,)), shape=line.shape[:-1])


@composite
def fill_diagonal_tensor(x: Value, y: Value, *, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    """`x`, with `y` on a diagonal of the matrices that two axes span."""
    perm = _matrices_last(x.rank, dim1, dim2)
    x = prim.transpose(x, perm=perm)
    *batch, rows, columns = x.shape
    length = _length(rows, columns, offset)
    before = sizes.minimum(max(offset, 0), columns)
    line = prim.reshape(y, shape=(*batch, 1, length))
    line = prim.pad(line, axis=x.rank - 1, before=before, after=columns - before - length)
    filled = prim.conform(prim.where(prim.eq(_diagonals(x), offset), line, x), x.type)
    return prim.transpose(filled, perm=axes.inverse(perm))


@composite
def fill_diagonal(x: Value, *, value: float = 0.0, offset: int = 0, wrap: bool = False) -> Value:
    """With `wrap`, a tall matrix skips a row where the diagonal ends and then starts it again."""
    if x.rank < 2:
        raise IrtoolError(f"{x.type} is not a matrix")
    last, columns = x.rank - 1, x.shape[-1]
    row = positions(x.shape[0], 0, x.rank) % (columns + 1) if wrap else positions(x.shape[0], 0, x.rank)
    hit = prim.eq(positions(columns, last, x.rank) - row, offset) & (row < columns)
    for axis in range(1, last):
        prim.require_equal(x.shape[axis], columns, f"{x.type} is not a cube")
        hit = hit & prim.eq(positions(x.shape[axis], axis, x.rank), row)
    return prim.where(hit, x.dtype.convert(value), x)


@composite
def diag_embed(input: Value, *, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Value:
    """Matrices of zeros in the axes `dim1` and `dim2`, with the last axis of `input` on a diagonal."""
    perm = _matrices_last(input.rank + 1, dim1, dim2)
    return prim.transpose(_on_diagonal(input, offset, 0), perm=axes.inverse(perm))


@composite
def diag(x: Value, *, offset: int = 0, padding_value: float = 0.0) -> Value:
    """The diagonal of a matrix, or the matrix with a vector for its diagonal."""
    if x.rank < 2:
        return _on_diagonal(prim.reshape(x, shape=(x.numel,)), offset, x.dtype.convert(padding_value))
    check_rank(x, 2)
    return diagonal(x, offset=offset)


def _on_diagonal(x: Value, offset: int, elsewhere: Scalar) -> Value:
    line = prim.pad(x, axis=x.rank - 1, before=max(offset, 0), after=max(-offset, 0))
    *batch, size = line.shape
    square = prim.broadcast(prim.reshape(line, shape=(*batch, 1, size)), shape=(*batch, size, size))
    return prim.where(prim.eq(_diagonals(square), offset), square, elsewhere)
