"""The host ops that sort, search or count, said with ONNX's ops and primitives."""

import math

from ...ir import pd, prim, sizes
from ...ir.builtin import scan
from ...ir.core import Value
from ...ir.opdef import fresh_size
from ...ir.pd._common import positions
from ...ir.sizes import Size
from ...ir.types import FLOATS, LARGEST_FINITE, DType, TensorType
from .nodes import Rules, nodes, reshaped
from .primitives import running


def _nonzero(condition: Value) -> Value:
    count, is_set = fresh_size(), prim.convert(condition, DType.bool)
    is_set = is_set if is_set.rank else reshaped(is_set, 1)
    (columns,) = nodes("NonZero", is_set, types=[TensorType(DType.i64, (is_set.rank, count))], symbols=[count])
    return prim.slice(prim.transpose(columns, perm=(1, 0)), axis=1, start=0, size=condition.rank)


def places_of(is_true: Value) -> Value:
    """Where a vector is true."""
    found = pd.nonzero(is_true)
    return reshaped(found, found.shape[0])


def rows_at(x: Value, places: Value) -> Value:
    return prim.take(x, places, axis=0, checked=False)


def _group_rows(x: Value, grouping: str) -> tuple[Value, Value, Value] | None:
    """ONNX's Unique leaves NaN open, and engines have it for few dtypes. Sorting has neither fault."""
    count, width = x.shape[0], sizes.product(x.shape[1:])
    rows, order = reshaped(x, count, width), positions(count, 0, 1, DType.i64)
    if grouping != "runs":
        order = _lexical_order(rows, order)
    ordered = rows_at(rows, order)
    earlier = prim.slice(prim.pad(ordered, axis=0, before=1, after=0), axis=0, start=0, size=count)
    differs = reshaped(pd.any(prim.ne(ordered, earlier), axis=(1,)), count)
    is_first = differs | prim.eq(positions(count, 0, 1), 0)
    first = rows_at(order, places_of(is_first))
    groups = prim.cumsum(prim.cast(is_first, dtype=DType.i64), axis=0) - 1
    if grouping == "first seen":
        by_appearance = prim.sort_order(first, axis=0, count=first.numel)
        first = rows_at(first, by_appearance)
        groups = rows_at(prim.sort_order(by_appearance, axis=0, count=first.numel), groups)
    ones = prim.full(1, shape=(count,), dtype=DType.i64)
    inverse = prim.scatter_sum(order, groups, axis=0, size=count)
    return first, inverse, prim.scatter_sum(groups, ones, axis=0, size=first.numel)


def _lexical_order(rows: Value, start: Value) -> Value:
    def by_column(order: Value, column: Value) -> list[Value]:
        return [rows_at(order, prim.sort_order(rows_at(column, order), axis=0, count=order.numel))]

    if rows.shape[1] == 1:
        return by_column(start, reshaped(rows, rows.shape[0]))[0]
    return scan([start], [prim.transpose(rows, perm=(1, 0))], by_column, reverse=True)[0]


def _repeated_positions(repeats: Value) -> Value:
    pd.assert_(repeats >= 0, message="cannot repeat an element a negative number of times")
    repeats = prim.convert(repeats, DType.i64)
    total = sizes.maximum(prim.size_of(prim.reduce_sum(repeats, axes=(0,))), 0)
    ones = prim.full(1, shape=repeats.shape, dtype=DType.i64)
    ended = prim.scatter_sum(prim.cumsum(repeats, axis=0), ones, axis=0, size=total + 1)
    return prim.slice(prim.cumsum(ended, axis=0), axis=0, start=0, size=total)


def _unstable_order(x: Value, axis: int, count: Size, descending: bool, method: str) -> Value:
    return prim.sort_order(x, axis=axis, count=count, descending=descending)


def _running_extreme_places(x: Value, axis: int, largest: bool) -> Value:
    start = x.dtype.limits[0 if largest else 1]
    extremes = running(x, axis, start, prim.maximum if largest else prim.minimum)
    leads = prim.eq(x, extremes) | prim.ne(x, x)
    return running(prim.where(leads, positions(x.shape[axis], axis, x.rank, DType.i64), 0), axis, 0, prim.maximum)


def _searchsorted(sorted_sequence: Value, values: Value, out_int32: bool, right: bool) -> Value:
    """Counts the elements that come before each value. NaN comes last."""
    *batch, length = sorted_sequence.shape
    known, wanted = reshaped(sorted_sequence, *batch, 1, length), reshaped(values, *values.shape, 1)
    if known.dtype is not wanted.dtype:
        common = DType.f64 if {known.dtype, wanted.dtype} & FLOATS else DType.i64
        known, wanted = prim.convert(known, common), prim.convert(wanted, common)
    is_nan = prim.ne(wanted, wanted)
    is_before = (known <= wanted) | is_nan if right else (known < wanted) | (is_nan & prim.eq(known, known))
    counts = prim.cast(is_before, dtype=DType.i32 if out_int32 else DType.i64)
    return reshaped(prim.reduce_sum(counts, axes=(counts.rank - 1,)), *values.shape)


def _logcumsumexp(x: Value, axis: int, flatten: bool, exclusive: bool, reverse: bool) -> Value:
    def log_add_exp(a: Value, b: Value) -> Value:
        gap = prim.where(prim.eq(a, b), 0.0, prim.abs(a - b))  # two infinities have no difference
        return prim.maximum(a, b) + prim.log1p(prim.exp(-gap))

    y = reshaped(x, x.numel) if flatten or not x.rank else x
    axis = 0 if flatten else prim.axis_of(axis, y.rank)
    y = pd.flip(y, axis=[axis]) if reverse else y
    if exclusive:
        shifted = prim.pad(y, axis=axis, before=1, after=0, value=-LARGEST_FINITE[x.dtype])
        y = prim.slice(shifted, axis=axis, start=0, size=y.shape[axis])
    y = running(y, axis, -math.inf, log_add_exp)
    y = pd.flip(y, axis=[axis]) if reverse else y
    return y if flatten else reshaped(y, *x.shape)


def _det(x: Value) -> Value | None:
    if x.dtype is not DType.f32:
        return None
    return nodes("Det", x, types=[TensorType(x.dtype, x.shape[:-2])])[0]


RULES: Rules = {
    pd.nonzero: _nonzero,
    pd.group_rows: _group_rows,
    pd.repeated_positions: _repeated_positions,
    pd.unstable_order: _unstable_order,
    pd.running_extreme_places: _running_extreme_places,
    pd.searchsorted: _searchsorted,
    pd.logcumsumexp: _logcumsumexp,
    pd.det: _det,
}
