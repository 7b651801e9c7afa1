"""Builds the ops that move one rank's part of a tensor from one layout to another."""

from collections.abc import Sequence

from ....ir import prim
from ....ir.core import Value
from ....ir.mesh import DistAttr, share
from ....ir.sizes import Size


def reshard(x: Value, shape: Sequence[Size], source: DistAttr, target: DistAttr, rank: int) -> Value:
    """`shape` is that of the whole tensor. Every rank of the mesh must run what this builds for it."""
    mesh, place = source.mesh, source.mesh.coordinates(rank)
    for axis in source.partial:
        if axis not in target.partial and mesh.shape[axis] > 1:
            (x,) = prim.all_reduce([x], groups=mesh.groups(axis))
    changes = [
        (each, *pair) for each, pair in enumerate(zip(source.dims_mapping, target.dims_mapping)) if len({*pair}) > 1
    ]
    for each, axis, _ in changes:
        if axis != -1 and mesh.shape[axis] > 1:
            size, parts = prim.static(shape[each], "the size of a split axis"), mesh.shape[axis]
            most = len(share(size, parts, 0))
            x = prim.all_gather(prim.pad(x, axis=each, before=0, after=most - x.shape[each]), groups=mesh.groups(axis))
            joined = prim.reshape(prim.move_axis(x, 0, each), shape=prim.with_size(x.shape[1:], each, parts * most))
            x = prim.slice(joined, axis=each, start=0, size=size)
    for each, _, axis in changes:
        if axis != -1:
            part = share(prim.static(shape[each], "the size of a split axis"), mesh.shape[axis], place[axis])
            x = prim.slice(x, axis=each, start=part.start, size=len(part))
    if any(place[axis] for axis in target.partial if axis not in source.partial):
        return prim.full(0, shape=x.shape, dtype=x.dtype)
    return x
