"""The ranks of a job that torchrun started, and what passes between them. torch.distributed does the moving."""

import atexit
import contextlib
import datetime
import functools
import importlib
import itertools
import os
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import attrs
import numpy as np

from ...ir import prim
from ...ir.core import Op
from ...ir.errors import IrtoolError
from ...ir.mesh import Groups
from ...ir.types import Array

TIMEOUT_SECONDS = 300.0
_OPERATIONS = {"sum": "SUM", "prod": "PRODUCT", "max": "MAX", "min": "MIN"}


@attrs.frozen
class Collective:
    """`name` is that of the primitive."""

    name: str
    groups: Groups
    combine: str = "sum"
    root: int = 0

    @classmethod
    def of(cls, op: Op) -> "Collective":
        return cls(op.name, op["groups"], op.arguments.get("combine", "sum"), op.arguments.get("root", 0))


class World:
    """`bytes_sent` counts what this rank has handed to collectives."""

    def __init__(self) -> None:
        self.rank, self.size, self.bytes_sent = 0, 1, 0
        self.timeout = datetime.timedelta(seconds=TIMEOUT_SECONDS)
        self._groups: dict[tuple[Groups, str], Any] = {}
        theirs = sys.modules.get("torch.distributed")
        if theirs is not None and theirs.is_available() and theirs.is_initialized():
            self.rank, self.size = theirs.get_rank(), theirs.get_world_size()
        elif "RANK" in os.environ and "WORLD_SIZE" in os.environ:
            self.rank, self.size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

    @functools.cached_property
    def torch(self) -> Any:
        """Ranks connect at their first collective, so that what is refused is refused without waiting for them."""
        try:
            torch = importlib.import_module("torch")
        except ImportError:
            raise IrtoolError("running on several ranks needs torch: install irtool[distributed]") from None
        if not torch.distributed.is_initialized():
            with self._explaining_failures():
                torch.distributed.init_process_group("gloo", timeout=self.timeout)
            atexit.register(lambda: torch.distributed.is_initialized() and torch.distributed.destroy_process_group())
        return torch

    @contextlib.contextmanager
    def _explaining_failures(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            seconds, cause = self.timeout.total_seconds(), str(error).strip().splitlines()[0]
            raise IrtoolError(
                f"another rank has stopped, or has not answered within {seconds:g} s ({cause})"
            ) from error

    def members(self, groups: Groups) -> tuple[int, ...]:
        groups = groups or (tuple(range(self.size)),)
        if sorted(itertools.chain(*groups)) != list(range(self.size)):
            raise IrtoolError(f"this is for {sum(map(len, groups))} ranks, but runs on {self.size}")
        return next(group for group in groups if self.rank in group)

    def _group(self, groups: Groups, transport: str) -> Any:
        groups = groups or (tuple(range(self.size)),)
        if (groups, transport) not in self._groups:
            made = [self.torch.distributed.new_group(sorted(group), self.timeout, transport) for group in groups]
            self._groups[groups, transport] = next(each for each, group in zip(made, groups) if self.rank in group)
        return self._groups[groups, transport]

    def exchange(self, collective: Collective, source: Any, target: Any) -> None:
        """Run a collective on flat torch tensors. All but a gather work in place, on `target`."""
        members, distributed = self.members(collective.groups), self.torch.distributed
        self.bytes_sent += source.nbytes
        with self._explaining_failures():
            group = self._group(collective.groups, "nccl" if source.is_cuda else "gloo")
            if collective.name == prim.all_reduce.name:
                distributed.all_reduce(target, getattr(distributed.ReduceOp, _OPERATIONS[collective.combine]), group)
            elif collective.name == prim.from_root.name:
                distributed.broadcast(target.view(self.torch.uint8), self._root(collective), group)
            else:
                rows = target.view(self.torch.uint8).view(len(members), -1)
                distributed.all_gather(
                    [rows[members.index(rank)] for rank in sorted(members)], source.view(self.torch.uint8), group
                )

    def _root(self, collective: Collective) -> int:
        if collective.root >= len(members := self.members(collective.groups)):
            raise IrtoolError(f"there is no rank {collective.root} among {len(members)}")
        return members[collective.root]

    def run(self, op: Op, arrays: Sequence[Array]) -> list[Array]:
        """Run a collective on the host."""
        count, bucket = len(self.members(op["groups"])), np.concatenate(arrays, axis=None)
        is_gather = op.definition is prim.all_gather
        result = np.tile(bucket, count) if is_gather else bucket
        if count > 1 and bucket.size:
            self.exchange(Collective.of(op), self._in_torch(bucket), self._in_torch(result))
        if is_gather:
            return [result.reshape(count, *arrays[0].shape)]
        parts = np.split(result, np.cumsum([array.size for array in arrays[:-1]], dtype=int))
        return [part.reshape(array.shape) for part, array in zip(parts, arrays)]

    def _in_torch(self, array: Array) -> Any:
        """A tensor on the same memory. It goes as bytes, since torch takes no bfloat16 from NumPy."""
        return self.torch.from_numpy(array.view("uint8")).view(getattr(self.torch, array.dtype.name))

    def gather_objects(self, own: Any) -> list[Any]:
        """What each rank gives. This is for results and checkpoints, and is not counted in `bytes_sent`."""
        gathered = [own] * self.size
        if self.size > 1:
            distributed = self.torch.distributed
            with self._explaining_failures():
                distributed.all_gather_object(gathered, own, self._group((), "gloo"))
        return gathered


world = functools.cache(World)
