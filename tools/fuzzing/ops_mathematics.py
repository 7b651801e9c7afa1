"""Factors of matrices, and special functions."""

import numpy as np

from .cases import FLOATS, Array, Case, Draw, draws, fixed


def _matrices(d: Draw, rows: int, columns: int, rank: int = 4) -> Array:
    """Their singular values are well apart and well above zero, so that rounding decides nothing."""
    batch, inner = [max(size, 1) for size in d.shape(0, 2)], min(rows, columns, rank)
    left, right = (np.linalg.qr(d.rng.standard_normal((*batch, size, inner)))[0] for size in (rows, columns))
    return np.asarray(left * np.arange(1, inner + 1) @ right.swapaxes(-1, -2), d.pick(*FLOATS))


def _with_sure_signs(x: Array) -> Array:
    """In float32, rounding often decides how long LAPACK iterates, and with that the signs of the vectors."""
    return x if min(x.shape[-2:]) < 3 else x.astype("float64")


@draws("svd qr lu")
def factors(d: Draw) -> Case:
    x = _matrices(d, d.integer(1, 4), d.integer(1, 4))
    if d.type == "svd":
        return d.case("U S VH", X=_with_sure_signs(x), **d.some(full_matrices=d.flag()))
    if d.type == "lu":
        return d.case("Out Pivots Infos", X=x)
    options = d.some(mode=d.pick("reduced", "complete", "r"))
    return d.case("Q- R" if options.get("mode") == "r" else "Q R", options, X=x)


@draws("eigh eigvalsh")
def eigenvalues(d: Draw) -> Case:
    size, triangle = d.integer(1, 4), d.pick("L", "U")
    x = _matrices(d, size, size)
    if d.for_gradients:  # in a batch, Paddle gives every matrix the gradient of the first one's eigenvalues
        x = x.reshape(-1, size, size)[0]
    x = x @ x.swapaxes(-1, -2) / 2 - 2 * np.eye(size, dtype=x.dtype)
    x = d.pick(x, np.tril(x) if triangle == "L" else np.triu(x))
    if d.type == "eigvalsh":
        return d.case("Eigenvalues Eigenvectors-", X=x, UPLO=triangle, is_test=d.flag() and not d.for_gradients)
    return d.case("Eigenvalues Eigenvectors", X=_with_sure_signs(x), UPLO=triangle)


@draws("eig eigvals")
def general_eigenvalues(d: Draw) -> Case:
    """In float64 and with no round elements, since rounding would decide the order of the values."""
    size = d.integer(1, 4)
    x = d.rng.standard_normal((*d.shape(0, 1), size, size))
    if d.type == "eigvals":
        return d.case(X=x)
    # Beyond that size, rounding sometimes decides the signs of the vectors in float64 too.
    return d.case("Eigenvalues Eigenvectors" if size < 3 else "Eigenvalues Eigenvectors-", X=x)


@draws("lu_unpack")
def lu_unpack(d: Draw) -> Case:
    rows, columns = d.integers(1, 4, 2)
    x = _matrices(d, rows, columns)
    return d.case("Pmat L U", X=x, Pivots=d.whole(1, rows + 1, *x.shape[:-2], min(rows, columns), dtype="int32"))


@draws("cholesky_solve")
def cholesky_solve(d: Draw) -> Case:
    batch, size, dtype = d.shape(0, 2), d.integer(1, 4), d.pick(*FLOATS)
    factor = np.asarray(d.real(*d.stretchable(batch), size, size) * 0.2 + np.eye(size) * 1.5, dtype)
    x = d.real(*d.stretchable(batch), size, d.integer(1, 3), dtype=dtype)
    upper = d.flag()
    if d.for_gradients:  # Paddle's backward op reads the other triangle too
        factor = np.triu(factor) if upper else np.tril(factor)
    return d.case(X=x, Y=factor, upper=upper)


@draws("matrix_rank")
def matrix_rank(d: Draw) -> Case:
    x, is_symmetric = _matrices(d, d.integer(1, 4), d.integer(1, 4), rank=d.integer(0, 4)), d.flag()
    if is_symmetric:
        x = -x @ x.swapaxes(-1, -2)
    tensor = np.asarray(d.whole(0, 4, *d.stretchable(x.shape[:-2])) + 0.5, x.dtype)
    tolerance = d.pick({}, {"tol": d.integer(0, 3) + 0.5}, {"TolTensor": fixed(tensor)})
    # Rounding leaves less than the default tolerance only if a matrix has several rows, or exact zeros.
    x = x if tolerance else np.round(x) * d.whole(0, 2, x.shape[-1], dtype=x.dtype.name)
    return d.case("Out", tolerance, X=x, hermitian=is_symmetric, use_default_tol=not tolerance)


@draws("lstsq")
def lstsq(d: Draw) -> Case:
    driver = d.pick("gels", "gelsy", "gelsd", "gelss")
    x = _matrices(d, d.integer(1, 4), d.integer(1, 4), rank=4 if driver == "gels" else d.integer(1, 4))
    if x.ndim > 2 and x[..., 0, 0].size == 1:  # Paddle would drop the batch from the solution
        x = x.reshape(x.shape[-2:])
    y = d.real(*x.shape[:-1], d.integer(1, 3), dtype=x.dtype.name)
    rcond = 1e-4 if driver == "gelsy" else d.pick(1e-4, 0.4)
    residuals = "Residuals" + "-" * (x.shape[-2] <= x.shape[-1])
    rest = {"gels": "Rank- SingularValues-", "gelsy": "Rank SingularValues-"}.get(driver, "Rank SingularValues")
    return d.case(f"Solution {residuals} {rest}", X=x, Y=y, rcond=rcond, driver=driver)


@draws("i0 i0e i1 i1e")
def bessel(d: Draw) -> Case:
    return d.case("out", x=d.array(dtypes=FLOATS) * d.pick(1, 4, 0.01))


@draws("polygamma")
def polygamma(d: Draw) -> Case:
    """Below zero it keeps to float64, since Paddle's sum cancels most digits there."""
    x = d.array(dtypes=FLOATS)
    return d.case("out", x=x if x.dtype == "float64" else np.abs(x), n=d.integer(1, 5))


@draws("nextafter")
def nextafter(d: Draw) -> Case:
    x = d.array(dtypes=FLOATS)
    return d.case("out", x=x, y=d.like(x))
