"""The host ops that belong to no larger family."""

import numpy as np

from ....ir import pd
from ....ir.errors import IrtoolError
from ....ir.opdef import computes
from ....ir.types import Array


@computes(pd.group_rows)
def _group_rows(x: Array, grouping: str) -> tuple[Array, Array, Array]:
    if grouping == "runs":
        changes = (x[1:] != x[:-1]).any(tuple(range(1, x.ndim)))
        x = np.cumsum(np.insert(changes, 0, False))[: len(x)]
    _, first, inverse, counts = np.unique(x, True, True, True, axis=0 if x.ndim > 1 else None, equal_nan=False)
    order = np.argsort(first) if grouping == "first seen" else np.arange(len(first))
    return first[order], np.argsort(order)[inverse.ravel()], counts[order]


@computes(pd.repeated_positions)
def _repeated_positions(repeats: Array) -> Array:
    if (repeats < 0).any():
        raise IrtoolError(f"cannot repeat an element {repeats.min()} times")
    return np.repeat(np.arange(len(repeats)), repeats)


@computes(pd.nonzero)
def _nonzero(condition: Array) -> Array:
    return np.argwhere(condition)


@computes(pd.logcumsumexp)
def _logcumsumexp(x: Array, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Array:
    step, axis = -1 if reverse else 1, 0 if flatten else axis
    rows = np.moveaxis(x.ravel() if flatten or not x.ndim else x, axis, 0)[::step]
    if exclusive:
        rows = np.insert(rows, 0, np.finfo(x.dtype).min, axis=0)[:-1]
    return np.moveaxis(np.logaddexp.accumulate(rows)[::step], 0, axis).reshape(x.size if flatten else x.shape)


@computes(pd.assert_)
def _check(cond: Array, message: str) -> None:
    if not cond.all():
        raise IrtoolError(message)


@computes(pd.dgc)
def _dgc(**arguments: object) -> None:
    raise IrtoolError("a dgc op needs its ranks: run the program with `irtool train` under torchrun")
