"""Turns index tensors into positions within a flattened tensor, for the ops that read and write by them."""

from collections.abc import Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..sizes import Size, product
from ..types import DType
from ._common import check_rank, positions


def checked(index: Value, extent: Size) -> Value:
    """The index itself, by way of a lookup that fails if it is outside `extent`."""
    return prim.take(positions(extent, 0, 1, DType.i64), index, axis=0)


def flattened(x: Value, axes: int | None = None) -> Value:
    """`x` with its first `axes` axes, or all of them, made into one."""
    count = x.rank if axes is None else axes
    return prim.reshape(x, shape=(product(x.shape[:count]), *x.shape[count:]))


def coordinates(x: Value, index: Value) -> list[Value]:
    """The last axis of `index`, taken apart."""
    depth = prim.static(index.shape[-1], "the length of an index") if index.rank else x.rank + 1
    if depth > x.rank:
        raise IrtoolError(f"{index.type} cannot index {x.type}")
    parts = (prim.slice(index, axis=index.rank - 1, start=axis, size=1) for axis in range(depth))
    return [prim.reshape(part, shape=index.shape[:-1]) for part in parts]


def places_at(x: Value, parts: Sequence[Value], shape: Sequence[Size]) -> Value:
    """Rows of `flattened(x, len(parts))`, given an index into each leading axis."""
    flat = prim.full(0, shape=shape, dtype=DType.i64)
    for part, extent in zip(parts, x.shape):
        flat = flat * extent + checked(part, extent)
    return flat


def places_along(x: Value, indices: Value, axis: int) -> Value:
    """Elements of `flattened(x)`: each index stands for its own position, but along `axis` for its value."""
    check_rank(indices, x.rank)
    flat = prim.full(0, shape=indices.shape, dtype=DType.i64)
    for each, (extent, size) in enumerate(zip(x.shape, indices.shape)):
        if each != axis:
            prim.require_at_least(extent, size, f"{indices.type} cannot index {x.type}")
        flat = flat * extent + (checked(indices, extent) if each == axis else positions(size, each, x.rank, DType.i64))
    return flat
