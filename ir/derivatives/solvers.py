"""Gradients of inverses, determinants and linear systems."""

from collections.abc import Sequence

from .. import pd, prim
from ..core import Value
from ..pd.solvers import holds_vectors
from ._table import derivative, unbroadcast


def _flipped(x: Value) -> Value:
    return prim.move_axis(x, -1, -2)


def _per_matrix(x: Value) -> Value:
    return prim.reshape(x, shape=(*x.shape, 1, 1))


def _mirrored(x: Value) -> Value:
    return pd.tril(x) + _flipped(pd.tril(x, diagonal=-1))


def _undet(g: Value, out: Value, x: Value) -> Value:
    """A singular matrix gets zeros, as in Paddle."""
    regular = prim.where(_per_matrix(prim.eq(out, 0)), pd.eye(x.shape[-1], dtype=x.dtype), x)
    return _per_matrix(g * out) * _flipped(pd.inverse(regular))


def _unslogdet(g: Value, out: Value, x: Value) -> Value:
    of_logarithm = prim.reshape(prim.slice(g, axis=0, start=1, size=1), shape=x.shape[:-2])
    return _per_matrix(of_logarithm) * _flipped(pd.inverse(x))


def _uncholesky(g: Value, out: Value, x: Value, upper: bool) -> Value:
    """`x` is taken to stay symmetric, so its gradient is symmetric too."""
    g, lower = (_flipped(g), _flipped(out)) if upper else (g, out)
    mirrored, undone = _mirrored(pd.matmul(lower, g, transpose_x=True)), pd.inverse(lower)
    return pd.matmul(pd.matmul(undone, mirrored, transpose_x=True), undone) * 0.5


def _unqr(g: Sequence[Value], out: Sequence[Value], x: Value) -> Value:
    """The columns past the first square of a wide matrix are only multiplied by `q`."""
    (of_q, of_r), (q, r), last, inner = g, out, x.rank - 1, out[0].shape[-1]
    square, of_square = (prim.slice(each, axis=last, start=0, size=inner) for each in (r, of_r))
    rest, of_rest = (prim.slice(each, axis=last, start=inner, size=x.shape[-1] - inner) for each in (x, of_r))
    of_q = of_q + pd.matmul(rest, of_rest, transpose_y=True)
    mixed = _mirrored(pd.matmul(square, of_square, transpose_y=True) - pd.matmul(of_q, q, transpose_x=True))
    first = pd.matmul(of_q + pd.matmul(q, mixed), pd.inverse(square), transpose_y=True)
    return prim.concat([first, pd.matmul(q, of_rest)], axis=last)


def _solved_back(g: Value, x: Value, y: Value) -> Value:
    """The gradient of `y` before it was broadcast, with vectors as columns."""
    g = pd.unsqueeze(g, [-1]) if holds_vectors(x, y) else g
    return pd.solve(prim.broadcast(_flipped(x), shape=g.shape[:-2] + x.shape[-2:]), g)


def _solve_left(g: Value, out: Value, x: Value, y: Value) -> Value:
    back = _solved_back(g, x, y)
    return unbroadcast(-pd.matmul(back, prim.reshape(out, shape=back.shape), transpose_y=True), x)


derivative(pd.inverse, x=lambda g, out, x: -pd.matmul(pd.matmul(_flipped(out), g), _flipped(out)))
derivative(pd.qr, x=_unqr)
derivative(pd.det, x=_undet)
derivative(pd.slogdet, x=_unslogdet)
derivative(pd.cholesky, x=_uncholesky)
derivative(
    pd.solve, x=_solve_left, y=lambda g, out, x, y: unbroadcast(prim.reshape(_solved_back(g, x, y), shape=g.shape), y)
)
