"""Factors of matrices, and what is solved with them."""

from ....ir import pd, prim
from ....ir.core import Value
from ....ir.errors import IrtoolError
from ....ir.types import DType
from ..legacy_op import LegacyOp, Outputs, rename, rule

rename("svd", pd.svd, "X", out="U S VH")
rename("eigh eigvalsh", pd.eigh, "X", out="Eigenvalues Eigenvectors")
rename("eig", pd.eig, "X", out="Eigenvalues Eigenvectors")
rename("lu_unpack", pd.lu_unpack, "X", "Pivots", out="Pmat L U", ignore=["unpack_ludata", "unpack_pivots"])
rename("lstsq", pd.lstsq, "X", "Y", out="Solution Residuals Rank SingularValues")
rename("cholesky_solve", pd.cholesky_solve, "X", "Y")


@rule("eigvals")
def eigvals(op: LegacyOp) -> Outputs:
    return {"Out": eigenvalues_alone(op["X"])}


def eigenvalues_alone(x: Value) -> Value:
    """Paddle hands LAPACK the transpose, whose values come in another order."""
    return pd.eig(prim.move_axis(x, -1, -2))[0]


@rule("qr")
def qr(op: LegacyOp) -> Outputs:
    return dict(zip("QR", qr_in_mode(op["X"], op.attr("mode", "reduced"))))


def qr_in_mode(x: Value, mode: str) -> tuple[Value, ...]:
    """The mode "r" leaves the first factor empty."""
    return (pd.full([0], 0, dtype=x.dtype), pd.qr(x)[1]) if mode == "r" else pd.qr(x, mode=mode)


@rule("lu")
def lu(op: LegacyOp) -> Outputs:
    factors, pivots, infos = pd.lu(op["X"], pivot=op.attr("pivots", True))
    return {"Out": factors, "Pivots": pivots, "Infos": infos if infos.rank else pd.reshape(infos, [1])}


@rule("matrix_rank")
def matrix_rank(op: LegacyOp) -> Outputs:
    tolerance = op.scalar("TolTensor", attr="tol", default=0.0)
    rank = rank_above(op["X"], tolerance, op.attr("use_default_tol", True), op.attr("hermitian", False))
    return {"Out": pd.cast(rank, dtype=DType.i32)}


def rank_above(x: Value, tol: Value | float, use_default_tol: bool, hermitian: bool) -> Value:
    """The rank, for the arguments that Paddle had before `atol` and `rtol`."""
    zero = pd.full((), 0, dtype=x.dtype)
    if not isinstance(tol, Value):
        tol = zero if use_default_tol else pd.full((), tol, dtype=x.dtype)
    elif use_default_tol:
        raise IrtoolError("use_default_tol=True is not supported together with a tensor of tolerances")
    return pd.matrix_rank(x, tol, None if use_default_tol else zero, hermitian=hermitian)
