"""The part of a tensor that one rank holds."""

from collections.abc import Sequence

import numpy as np

from ...ir import DType, Program, TensorType, prim
from ...ir.mesh import DistAttr
from ...ir.types import Array
from ...passes.distributed.sharding import reshard
from ...passes.training.lazy_init import Window
from ..numpy.executor import NumpyExecutor


def whole(name: str, shape: tuple[int, ...]) -> Window:
    return tuple(map(range, shape))


def shape_of(type: TensorType) -> tuple[int, ...]:
    return tuple(prim.static(size, "the shape of a variable") for size in type.shape)


def replicated(attr: DistAttr, shape: Sequence[int]) -> DistAttr:
    return DistAttr(attr.mesh, [-1] * len(shape))


def resharded(local: Array, shape: tuple[int, ...], old: DistAttr, new: DistAttr, rank: int) -> Array:
    """This rank's part of a tensor of this `shape`, in another layout on the same mesh. Every rank must call it."""
    new.window(shape, rank)
    type = TensorType(DType(local.dtype.name), local.shape)
    program = Program.build({"x": type}, lambda x: {"y": reshard(x, shape, old, new, rank)})
    return NumpyExecutor(program).run([np.asarray(local, type.dtype.value)], {})[0]
