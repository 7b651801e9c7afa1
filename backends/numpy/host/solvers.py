"""Inverses, determinants, factors and linear systems, by LAPACK."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.linalg import _umath_linalg

from ....ir import pd
from ....ir.errors import IrtoolError
from ....ir.opdef import computes
from ....ir.pd.solvers import holds_vectors
from ....ir.types import Array


def _lapack(function: Callable[..., Any], *arrays: Any) -> Any:
    try:
        return function(*arrays)
    except np.linalg.LinAlgError as error:
        raise IrtoolError(str(error).lower()) from None


@computes(pd.solve)
def _solve(x: Array, y: Array) -> Any:
    return _lapack(np.linalg.solve, x, y[..., None])[..., 0] if holds_vectors(x, y) else _lapack(np.linalg.solve, x, y)


def _in_own_dtype(routine: Callable[..., Any], x: Array) -> Any:
    """`np.linalg` works in float64, where LAPACK iterates longer and so gives many vectors the other sign."""
    if not np.isfinite(x).all():
        raise IrtoolError("cannot factorise a matrix that holds a NaN or an infinity")
    with np.errstate(all="ignore"):
        results = routine(x)
    if any(np.isnan(each).any() for each in results):
        raise IrtoolError("the factorisation did not converge")
    return results


@computes(pd.svd)
def _svd(x: Array, full_matrices: bool) -> Any:
    return _in_own_dtype(_umath_linalg.svd_f if full_matrices else _umath_linalg.svd_s, x)


@computes(pd.eigh)
def _eigh(x: Array, UPLO: str) -> Any:
    if UPLO == "L":
        return _in_own_dtype(_umath_linalg.eigh_lo, np.tril(x))
    return _in_own_dtype(_umath_linalg.eigh_up, np.triu(x))


@computes(pd.eig)
def _eig(x: Array) -> Any:
    return _in_own_dtype(_umath_linalg.eig, x)


@computes(pd.lu)
def _lu(x: Array, pivot: bool) -> tuple[Array, Array, Array]:
    """Crout's order of elimination, for all matrices at once. NumPy does not expose LAPACK's routine."""
    *batch, rows, columns = x.shape
    factors = x.reshape(math.prod(batch), rows, columns).copy()
    every = np.arange(len(factors))
    pivots = np.zeros((len(factors), min(rows, columns)), np.int32)
    infos = np.zeros(len(factors), np.int32)
    for step in range(min(rows, columns)):
        here, later = slice(step, step + 1), slice(step + 1, None)
        factors[:, step:, here] -= factors[:, step:, :step] @ factors[:, :step, here]
        partner = step + np.abs(factors[:, step:, step]).argmax(1)
        pivots[:, step] = partner + 1
        factors[:, step], factors[every, partner] = factors[every, partner], factors[:, step].copy()
        factors[:, here, later] -= factors[:, here, :step] @ factors[:, :step, later]
        is_zero = factors[:, step, step] == 0
        infos[is_zero & (infos == 0)] = step + 1
        factors[:, later, step] /= np.where(is_zero, 1, factors[:, step, step])[:, None]
    return factors.reshape(x.shape), pivots.reshape(*batch, pivots.shape[1]), infos.reshape(batch)


computes(pd.inverse)(lambda x: _lapack(np.linalg.inv, x))
computes(pd.qr)(lambda x, mode="reduced": tuple(np.linalg.qr(x, mode)))
computes(pd.det)(lambda x: np.linalg.det(x))
computes(pd.slogdet)(lambda x: np.stack(np.linalg.slogdet(x)))
computes(pd.cholesky)(lambda x, upper: _lapack(lambda x: np.linalg.cholesky(x, upper=upper), x))
