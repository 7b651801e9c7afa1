"""Singular values, eigenvalues and LU factors, which are found on the host, and what is solved with them."""

from .. import prim, sizes
from ..builtin import scan
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite, opaque_tuple
from ..types import COMPLEX_OF, PART_OF, DType, TensorType
from ._common import check_choice, positions
from .checks import assert_
from .creation import eye
from .diagonals import tril, triu
from .linalg import matmul
from .reduction import sum
from .reshaping import unsqueeze
from .solvers import check_matrix, check_square, triangular_solve

_EPSILON = {DType.f32: 2.0**-23, DType.f64: 2.0**-52}


@opaque_tuple
def svd(x: Value, *, full_matrices: bool = False) -> tuple[TensorType, ...]:
    """`u`, the singular values from the largest down, and `vh`. With `full_matrices`, `u` and `vh` are square."""
    check_matrix(x)
    *batch, rows, columns = x.shape
    inner = sizes.minimum(rows, columns)
    u = (rows, rows if full_matrices else inner)
    vh = (columns if full_matrices else inner, columns)
    values = TensorType(PART_OF.get(x.dtype, x.dtype), (*batch, inner))
    return TensorType(x.dtype, (*batch, *u)), values, TensorType(x.dtype, (*batch, *vh))


@opaque_tuple
def eigh(x: Value, *, UPLO: str = "L") -> tuple[TensorType, ...]:
    """The eigenvalues from the lowest up, and a column for each, of the Hermitian matrix with this triangle."""
    check_square(x)
    check_choice("UPLO", UPLO, "L", "U")
    return TensorType(PART_OF.get(x.dtype, x.dtype), x.shape[:-1]), x.type


@opaque_tuple
def eig(x: Value) -> tuple[TensorType, ...]:
    """The complex eigenvalues of any square matrix, in LAPACK's order, and a column of length 1 for each."""
    check_square(x)
    dtype = COMPLEX_OF.get(x.dtype, x.dtype)
    return TensorType(dtype, x.shape[:-1]), TensorType(dtype, x.shape)


@composite
def matrix_rank(x: Value, atol: Value, rtol: Value | None, *, hermitian: bool = False) -> Value:
    """How many singular values exceed both `atol` and `rtol` times the largest. The tolerances broadcast.

    Without `rtol`, the values that rounding explains are left out, but only where `atol` is zero.
    """
    values = prim.abs(eigh(x)[0]) if hermitian else svd(x)[1]
    atol = unsqueeze(prim.convert(atol, x.dtype), [-1])
    if rtol is None:
        rtol = prim.where(prim.eq(atol, 0), _rounding_of(x), 0)
    else:
        rtol = unsqueeze(prim.convert(rtol, x.dtype), [-1])
    largest = prim.reduce_max(values, axes=(values.rank - 1,))
    return sum(values > prim.maximum(atol, rtol * largest), [-1], dtype=DType.i64)


def _rounding_of(x: Value) -> Value:
    """The share of the largest singular value that rounding may add to the others."""
    return prim.full(sizes.maximum(*x.shape[-2:]), shape=(), dtype=x.dtype) * _EPSILON[x.dtype]


@composite
def lstsq(x: Value, y: Value, rcond: Value | float = 0.0, *, driver: str = "gels") -> tuple[Value, Value, Value, Value]:
    """The shortest solution of least squares, the squared residual of each column, the rank and the singular values.

    Singular values up to `rcond` times the largest count as zero, but `gels` needs a matrix of full rank. The
    residuals are an empty vector unless `x` has more rows than columns.
    """
    check_choice("driver", driver, "gels", "gelsy", "gelsd", "gelss")
    check_matrix(x)
    if y.dtype is not x.dtype or y.rank != x.rank:
        raise IrtoolError(f"cannot solve {x.type} for {y.type}")
    wide_x, wide_y = (prim.convert(each, DType.f64) for each in (x, y))
    u, values, vh = svd(wide_x)
    is_kept = _kept_values(x, values, rcond, driver)
    inverses = prim.where(is_kept, 1.0 / prim.where(is_kept, values, 1), 0)
    solution = matmul(vh, unsqueeze(inverses, [-1]) * matmul(u, wide_y, transpose_x=True), transpose_x=True)
    errors = matmul(wide_x, solution) - wide_y
    solution, residuals, values = (
        prim.convert(each, x.dtype) for each in (solution, sum(errors * errors, [-2]), values)
    )
    return solution, _if_tall(x, residuals), sum(is_kept, [-1], dtype=DType.i32), values


def _if_tall(x: Value, residuals: Value) -> Value:
    spare = x.shape[-2] - x.shape[-1]
    if residuals.rank == 1 or sizes.depends_on_data(spare):
        count = residuals.shape[0] * sizes.minimum(sizes.maximum(spare, 0), 1)
        return prim.slice(residuals, axis=0, start=0, size=count)
    return residuals if prim.assume_at_least(spare, 1) else prim.full(0, shape=[0], dtype=residuals.dtype)


def _kept_values(x: Value, values: Value, rcond: Value | float, driver: str) -> Value:
    """Which of the singular values of `x` LAPACK's driver takes to be other than zero."""
    largest = prim.reduce_max(values, axes=(values.rank - 1,))
    if driver == "gels":
        is_kept = values > largest * _EPSILON[DType.f64]
        assert_(is_kept, message="driver=gels needs a matrix of full rank; choose gelsd")
        return is_kept
    if not isinstance(rcond, Value):
        rcond = prim.full(rcond, shape=(), dtype=x.dtype)
    rcond = prim.convert(prim.reshape(rcond, shape=()), DType.f64)
    is_unset = (rcond <= 0) | (rcond >= 1) if driver == "gelsd" else rcond < 0
    is_kept = values > largest * prim.where(is_unset, _EPSILON[x.dtype] / 2, rcond)
    if driver == "gelsy":  # it drops columns and not singular values, which is the same only if those are negligible
        least_kept = prim.reduce_min(prim.where(is_kept, values, largest), axes=(values.rank - 1,))
        noise = largest * prim.convert(_rounding_of(x), DType.f64)
        is_negligible = values <= prim.maximum(noise, least_kept * _EPSILON[DType.f32]) * 8.0
        message = "driver=gelsy is not supported with an rcond that cuts off more than rounding errors; choose gelsd"
        assert_(is_kept | is_negligible, message=message)
    return is_kept


@opaque_tuple
def lu(x: Value, *, pivot: bool = True) -> tuple[TensorType, ...]:
    """Both triangles in one matrix, the row that each row was swapped with, and the first zero on the diagonal.

    Rows are counted from 1, so the last result is 0 for a regular matrix.
    """
    check_matrix(x)
    if not pivot:
        raise IrtoolError("pivot=False is not supported: Paddle has it only on a GPU")
    *batch, rows, columns = x.shape
    return x.type, TensorType(DType.i32, (*batch, sizes.minimum(rows, columns))), TensorType(DType.i32, (*batch,))


@composite
def lu_unpack(x: Value, y: Value) -> tuple[Value, Value, Value]:
    """The permutation and the two triangles whose product `lu` made the factors `x` and the pivots `y` of."""
    check_matrix(x)
    rows, columns = x.shape[-2:]
    inner = sizes.minimum(rows, columns)
    lower = tril(prim.slice(x, axis=x.rank - 1, start=0, size=inner), diagonal=-1) + eye(rows, inner, dtype=x.dtype)
    upper = triu(prim.slice(x, axis=x.rank - 2, start=0, size=inner))
    is_moved_to = prim.eq(unsqueeze(_destinations(y, rows), [-1]), positions(rows, 0, 1))
    return prim.convert(is_moved_to, x.dtype), lower, upper


def _destinations(pivots: Value, rows: sizes.Size) -> Value:
    """Where each row ends up after all the swaps."""
    prim.require_at_least(rows, pivots.shape[-1], f"{pivots.type} has too many pivots for {rows} rows")
    partners = prim.convert(pivots, DType.i32) - 1
    assert_((partners >= 0) & (partners < rows), message="a pivot is not one of the rows, which are counted from 1")

    def swap(places: Value, row: Value, partner: Value) -> list[Value]:
        return [prim.where(prim.eq(places, row), partner, prim.where(prim.eq(places, partner), row, places))]

    start = prim.iota(shape=(*pivots.shape[:-1], rows), axis=pivots.rank - 1, dtype=DType.i32)
    steps = unsqueeze(prim.move_axis(partners, -1, 0), [-1])
    return scan([start], [positions(pivots.shape[-1], 0, 2), steps], swap)[0]


@composite
def lu_solve(b: Value, lu: Value, pivots: Value, *, trans: str = "N") -> Value:
    """Solves for `b` with the factors of a matrix, or unless `trans` is "N" with those of its transpose."""
    check_choice("trans", trans, "N", "T", "C")
    permutation, lower, upper = lu_unpack(lu, pivots)
    if trans == "N":
        return triangular_solve(upper, triangular_solve(lower, matmul(permutation, b, transpose_x=True), upper=False))
    halfway = triangular_solve(upper, b, transpose=True)
    return matmul(permutation, triangular_solve(lower, halfway, upper=False, transpose=True))


@composite
def cholesky_solve(x: Value, y: Value, *, upper: bool = False) -> Value:
    """Solves for `x` with the Cholesky factor `y` of a matrix."""
    halfway = triangular_solve(y, x, upper=upper, transpose=upper)
    return triangular_solve(y, halfway, upper=upper, transpose=not upper)
