"""Sorting and searching."""

import numpy as np

from ....ir import pd, prim
from ....ir.opdef import computes
from ....ir.types import Array
from . import unstable_sorts

_WHOLE_SORTS = ("argsort", "mode")


@computes(prim.sort_order)
def _sort_order(x: Array, axis: int, count: int, descending: bool) -> Array:
    if descending:
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    return np.asarray(order.take(range(count), axis))


@computes(pd.unstable_order)
def _unstable_order(x: Array, axis: int, count: int, descending: bool, method: str) -> Array:
    rows = np.moveaxis(x, axis, -1)
    order = _sort_order(rows, -1, min(count + 1, rows.shape[-1]), descending)
    leading = np.take_along_axis(rows, order, -1)
    is_settled = (leading[..., 1:] != leading[..., :-1]).all(-1) & (method != "unsorted topk")
    order = order[..., :count]
    if count and (method not in _WHOLE_SORTS or count > 16):  # a short `std::sort` is stable
        for row in map(tuple, np.argwhere(~is_settled)):
            _, ranks = np.unique(rows[row], return_inverse=True)
            order[row] = _as_in_paddle(ranks if descending else -ranks, count, method)
    return np.asarray(np.moveaxis(order, -1, axis))


def _as_in_paddle(scores: Array, count: int, method: str) -> Array:
    if method in _WHOLE_SORTS:
        return unstable_sorts.sort(scores)
    if count * 64 < len(scores):
        return unstable_sorts.partial_sort(scores, count)
    order = unstable_sorts.nth_element(scores, count - 1)
    if method == "topk":
        order[:-1] = order[unstable_sorts.sort(scores[order[:-1]])]
    return order


@computes(pd.running_extreme_places)
def _running_extreme_places(x: Array, axis: int, largest: bool) -> Array:
    leads = (x == (np.maximum if largest else np.minimum).accumulate(x, axis)) | np.isnan(x)
    return np.maximum.accumulate(np.where(leads, np.indices(x.shape, sparse=True)[axis], 0), axis)


@computes(pd.searchsorted)
def _searchsorted(sorted_sequence: Array, values: Array, out_int32: bool, right: bool) -> Array:
    found = np.empty(values.shape, "int64")
    for row in np.ndindex(sorted_sequence.shape[:-1]):
        found[row] = np.searchsorted(sorted_sequence[row], values[row], "right" if right else "left")
    return found
