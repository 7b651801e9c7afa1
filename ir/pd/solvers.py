"""Inverses, determinants and linear systems, for a batch of square matrices. They run on the host."""

from typing import Any

from .. import prim, sizes
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite, opaque, opaque_tuple
from ..types import COMPLEX, DType, TensorType
from ._common import check_choice
from .creation import eye
from .diagonals import tril, triu
from .linalg import matmul


def check_matrix(x: Value) -> None:
    prim.check_dtype("linear algebra", x.dtype, COMPLEX | {DType.f32, DType.f64})
    if x.rank < 2:
        raise IrtoolError(f"{x.type} is not a matrix")


def check_square(x: Value) -> None:
    check_matrix(x)
    prim.require_equal(x.shape[-2], x.shape[-1], f"{x.type} is not square")


@opaque
def inverse(x: Value) -> TensorType:
    """The inverse of each matrix."""
    check_square(x)
    return x.type


@opaque
def det(x: Value) -> TensorType:
    """The determinant of each matrix."""
    check_square(x)
    return TensorType(x.dtype, x.shape[:-2])


@opaque
def slogdet(x: Value) -> TensorType:
    """The signs of the determinants, stacked on the logarithms of their sizes."""
    check_square(x)
    return TensorType(x.dtype, (2, *x.shape[:-2]))


@opaque
def cholesky(x: Value, *, upper: bool = False) -> TensorType:
    """The lower triangle `L` with `x = L @ L.T`, or with `upper` its transpose."""
    check_square(x)
    return x.type


@opaque_tuple
def qr(x: Value, *, mode: str = "reduced") -> tuple[TensorType, ...]:
    """An orthonormal and an upper triangular factor. If `mode` is "complete", the first is square."""
    check_matrix(x)
    check_choice("mode", mode, "reduced", "complete")
    *batch, rows, columns = x.shape
    inner = rows if mode == "complete" else sizes.minimum(rows, columns)
    return TensorType(x.dtype, (*batch, rows, inner)), TensorType(x.dtype, (*batch, inner, columns))


@opaque
def solve(x: Value, y: Value) -> TensorType:
    """`y` holds matrices, or one vector, or a vector for each matrix of `x`."""
    check_square(x)
    own = 1 if holds_vectors(x, y) else 2
    if y.rank < own or y.dtype is not x.dtype:
        raise IrtoolError(f"cannot solve {x.type} for {y.type}")
    prim.require_equal(x.shape[-1], y.shape[-own], f"cannot solve {x.type} for {y.type}")
    if own == 2 and y.rank == x.rank - 1:  # whether these are vectors depends on their sizes
        differences = (sizes.maximum(a - b, b - a) for a, b in zip(x.shape, y.shape))
        prim.require_at_least(sum(differences), 1, f"cannot solve {x.type} for {y.type}")
    return TensorType(x.dtype, prim.broadcast_shapes([x.shape[:-2], y.shape[:-own]]) + y.shape[-own:])


def holds_vectors(x: Any, y: Any) -> bool:
    return len(y.shape) == 1 or tuple(y.shape) == tuple(x.shape[:-1])


@composite
def triangular_solve(
    x: Value, y: Value, *, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Value:
    """Solve with one triangle of `x`, or with its transpose. `unitriangular` takes the diagonal to be ones."""
    check_square(x)
    x = (triu if upper else tril)(x)
    if unitriangular:
        x = prim.where(eye(x.shape[-1], dtype=DType.bool), 1, x)
    batch = prim.broadcast_shapes([x.shape[:-2], y.shape[:-2]])
    return solve(prim.move_axis(x, -1, -2) if transpose else x, prim.broadcast(y, shape=batch + y.shape[-2:]))


@composite
def matrix_power(x: Value, *, n: int) -> Value:
    """The product of `n` copies of each matrix, or of its inverse if `n` is negative."""
    check_square(x)
    if n < 0:
        return matrix_power(inverse(x), n=-n)
    if n < 2:
        return x if n else prim.broadcast(eye(x.shape[-1], dtype=x.dtype), shape=x.shape)
    even = matrix_power(matmul(x, x), n=n // 2)
    return matmul(even, x) if n % 2 else even
