"""Inverses, determinants and linear systems, by LAPACK."""

from collections.abc import Callable
from typing import Any

import numpy as np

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


computes(pd.inverse)(lambda x: _lapack(np.linalg.inv, x))
computes(pd.qr)(lambda x: tuple(np.linalg.qr(x)))
computes(pd.det)(lambda x: np.linalg.det(x))
computes(pd.slogdet)(lambda x: np.stack(np.linalg.slogdet(x)))
computes(pd.cholesky)(lambda x, upper: _lapack(lambda x: np.linalg.cholesky(x, upper=upper), x))
