"""A tensor that is spread over a mesh of ranks."""

from typing import Any

import attrs
import numpy as np

from ..backends.ranks.parts import replicated, resharded
from ..backends.runtime.collectives import world
from ..backends.runtime.dlpack import on_host
from ..ir import DType, IrtoolError
from ..ir.mesh import DistAttr, integers
from ..ir.types import Array


def _unchangeable(given: Any) -> Array:
    array = on_host(given)
    if array.dtype.name not in (each.value for each in DType):
        raise IrtoolError(f"a distributed tensor cannot hold {array.dtype}")
    return np.frombuffer(array.astype(array.dtype.name).tobytes(), array.dtype.name).reshape(array.shape)


@attrs.frozen(eq=False)
class DistTensor:
    """A global `shape`, how it is laid out, and the `local` part that this rank holds. It keeps a read-only copy."""

    shape: tuple[int, ...] = attrs.field(converter=integers)
    attr: DistAttr
    local: Array = attrs.field(converter=_unchangeable)
    rank: int = attrs.field(factory=lambda: world().rank, kw_only=True)

    def __attrs_post_init__(self) -> None:
        wanted = [len(part) for part in self.attr.window(self.shape, self.rank)]
        if list(self.local.shape) != wanted:
            raise IrtoolError(f"rank {self.rank} holds {wanted} of {list(self.shape)}, not {list(self.local.shape)}")

    @classmethod
    def from_global(cls, array: Any, attr: DistAttr, *, rank: int | None = None) -> "DistTensor":
        """This rank's part of an array that every rank has. Nothing is sent."""
        shape, own = np.shape(array), world().rank if rank is None else rank
        attr.window(shape, own)
        return cls(shape, replicated(attr, shape), array, rank=own).reshard(attr)

    def reshard(self, attr: DistAttr) -> "DistTensor":
        """The same tensor in another layout, on this mesh or another. Every rank must call it."""
        attr.window(self.shape, self.rank)
        if attr.mesh != self.attr.mesh:
            return self.from_global(self.to_global(), attr, rank=self.rank)
        return attrs.evolve(self, attr=attr, local=resharded(self.local, self.shape, self.attr, attr, self.rank))

    def to_global(self) -> Array:
        """The whole tensor. Every rank must call it."""
        return np.array(self.reshard(replicated(self.attr, self.shape)).local)
