"""How a trainer's work is divided among ranks: not at all, into replicas, or into shards."""

import re
import weakref
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ...ir import IrtoolError, Program, pd
from ...ir.arrays import widened
from ...ir.mesh import DistAttr, Mesh
from ...ir.names import SHARE
from ...ir.opdef import Family
from ...ir.rebuild import pin, rebuild
from ...ir.types import FLOATS, Array
from ...passes import run_passes
from ...passes.distributed.data_parallel import data_parallel, rank_local_values
from ...passes.distributed.sharding import partition, propagate
from ...passes.training.lazy_init import Window
from ..base import Store
from ..model import checked_feeds
from ..runtime.collectives import world
from .dgc_clock import DgcClock
from .parts import check_mappings, replicated, resharded, shape_of, whole

Arrays = Mapping[str, Array]
_OF_RANK = re.compile(r"(.+)@RANK(\d+)")


class Sharding(Protocol):
    @property
    def mesh(self) -> Mesh: ...
    @property
    def dims_mapping(self) -> Mapping[str, Sequence[int]]: ...


def choose_layout(program: Program, sharding: Sharding | None) -> "Alone":
    ops = list(program.body.walk())
    talks = [op for op in ops if op.definition.family is Family.COLLECTIVE or op.definition is pd.dgc]
    if sharding is not None:
        if talks:
            raise IrtoolError("a program that already communicates cannot be sharded", talks[0].where)
        return Shards(program, sharding)
    for op in talks:
        try:
            world().members(op.arguments.get("groups", ()))
        except IrtoolError as error:
            raise error.at(op.where) from None
    return Replicas(program) if world().size > 1 else Alone(program)


def without_rank(name: str) -> str:
    """The variable that a name in a checkpoint is a replica's copy of, or else the name."""
    match = _OF_RANK.fullmatch(name)
    return match[1] if match else name


class Alone:
    """`is_whole` says whether a rank can save every variable without the others."""

    is_whole = True

    def __init__(self, program: Program) -> None:
        self._clock = DgcClock(program)

    def own_state(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """A checkpoint has a copy for each rank of what differs among replicas."""
        copies = {match: state[name] for name in state if (match := _OF_RANK.fullmatch(name))}
        own = {match[1]: array for match, array in copies.items() if int(match[2]) == world().rank}
        return {name: array for name, array in state.items() if not _OF_RANK.fullmatch(name)} | own

    def start(self, store: Store) -> None:
        self._clock.start(store)

    def part(self, name: str, shape: tuple[int, ...]) -> Window:
        return whole(name, shape)

    def cut(self, name: str, array: Array) -> Array:
        return array

    def joined(self, name: str, part: Array) -> Array:
        return part

    def saved(self, name: str, part: Array) -> Iterator[tuple[str, Array]]:
        yield name, self.joined(name, part)

    def variant(self, inputs: Arrays, assigned: Arrays) -> Hashable:
        """What tells apart the steps that need programs of their own."""
        return self._clock.phases(assigned)

    def shares(self, inputs: Arrays) -> list[Arrays]:
        """The inputs that the program, as it was written, is run on."""
        return [inputs]

    def own_program(self, program: Program, inputs: Arrays) -> Program:
        return self._clock.lowered(program)

    def own_inputs(self, program: Program, inputs: Arrays, store: Store) -> Arrays:
        return inputs

    def finish(self, program: Program, results: dict[str, Array]) -> dict[str, Array]:
        self._clock.advance()
        return results


class Replicas(Alone):
    def __init__(self, program: Program) -> None:
        super().__init__(program)
        local = rank_local_values(replica := self._replica(program))
        self._differing = {name for name, value in replica.updates.items() if value in local}
        self.is_whole = not self._differing
        self._share = 0.0
        self._local_outputs = weakref.WeakKeyDictionary[Program, list[str]]()

    def _replica(self, program: Program) -> Program:
        data_parallel(program := rebuild(program), ranks=world().size, rank=world().rank)
        return program

    def start(self, store: Store) -> None:
        super().start(store)
        store[SHARE] = np.array(self._share)

    def saved(self, name: str, part: Array) -> Iterator[tuple[str, Array]]:
        for rank, array in enumerate(world().gather_objects(part) if name in self._differing else [part]):
            yield f"{name}@RANK{rank}" if rank else name, array

    def own_program(self, program: Program, inputs: Arrays) -> Program:
        local = rank_local_values(replica := self._replica(program))
        self._local_outputs[program] = [name for name, value in replica.outputs.items() if value in local]
        return self._clock.lowered(replica)

    def shares(self, inputs: Arrays) -> list[Arrays]:
        ranks, lengths = world().size, {name: len(x) for name, x in inputs.items() if x.ndim}
        if len(counts := set(lengths.values())) > 1 or min(counts, default=ranks) < ranks:
            given = ", ".join(f"{name} has {length}" for name, length in lengths.items())
            raise IrtoolError(
                f"to be split among {ranks} ranks, all inputs need as many rows, and at least {ranks}: {given}"
            )
        parts = {name: np.array_split(x, ranks) if x.ndim else [x] * ranks for name, x in inputs.items()}
        return [{name: parts[name][rank] for name in inputs} for rank in range(ranks)]

    def own_inputs(self, program: Program, inputs: Arrays, store: Store) -> Arrays:
        own = self.shares(inputs)[world().rank]
        part = next((len(own[name]) / len(x) for name, x in inputs.items() if x.ndim), 1 / world().size)
        if self._share != part:
            self._share, store[SHARE] = part, np.array(part)
        return own

    def finish(self, program: Program, results: dict[str, Array]) -> dict[str, Array]:
        """One float, such as a loss, is averaged. Anything else that differs is joined along its first axis."""
        names = self._local_outputs[program]
        gathered = world().gather_objects((self._share, [results[name] for name in names])) if names else []
        for place, name in enumerate(names):
            value, parts = program.outputs[name], [arrays[place] for _, arrays in gathered]
            if value.numel == 1 and value.dtype in FLOATS:
                mean = sum(weight * widened(x) for (weight, _), x in zip(gathered, parts))
                results[name] = np.asarray(mean, parts[0].dtype)
            else:
                results[name] = np.concatenate(list(map(np.atleast_1d, parts)))
        return super().finish(program, results)


class Shards(Alone):
    is_whole = False

    def __init__(self, program: Program, sharding: Sharding) -> None:
        super().__init__(program)
        variables = program.parameters | program.updates
        check_mappings(
            sharding.dims_mapping, {name: value.shape for name, value in (variables | program.inputs).items()}
        )
        self._mesh, self._given = sharding.mesh, dict(sharding.dims_mapping)
        if sorted(self._mesh.ranks) != list(range(world().size)):
            raise IrtoolError(
                f"the mesh has the ranks {list(self._mesh.ranks)}, but the program runs on {world().size}"
            )
        run_passes(plain := rebuild(program), "decompose,cse", verify=False)
        found = propagate(plain, self._mesh, {name: self._given[name] for name in self._given if name in variables})
        inferred = {name: found[value] for name, value in (plain.updates | plain.parameters).items()}
        self._stored = {
            name: self._given.get(name, inferred.get(name, [-1] * value.rank)) for name, value in variables.items()
        }
        self._shapes = {name: shape_of(value.type) for name, value in variables.items()}
        used = {axis for mapping in self._given.values() for axis in mapping}
        self._batch_axis = next((axis for axis in range(len(self._mesh.shape)) if axis not in used), -1)

    def _attr(self, name: str, rank: int) -> DistAttr:
        """An input that the spec leaves out is split along its first axis, over a mesh axis that nothing else uses."""
        default = [self._batch_axis, *[-1] * (rank - 1)][:rank]
        return DistAttr(self._mesh, self._stored.get(name, self._given.get(name, default)))

    def part(self, name: str, shape: tuple[int, ...]) -> Window:
        is_split = any(axis != -1 for axis in self._stored.get(name, ()))
        return self._attr(name, len(shape)).window(shape, world().rank) if is_split else whole(name, shape)

    def cut(self, name: str, array: Array) -> Array:
        attr = self._attr(name, array.ndim)
        return resharded(array, array.shape, replicated(attr, array.shape), attr, world().rank)

    def joined(self, name: str, part: Array) -> Array:
        attr, shape = self._attr(name, part.ndim), self._shapes[name]
        return resharded(part, shape, attr, replicated(attr, shape), world().rank)

    def variant(self, inputs: Arrays, assigned: Arrays) -> Hashable:
        return frozenset((name, array.shape) for name, array in inputs.items())

    def own_program(self, program: Program, inputs: Arrays) -> Program:
        program = pin(program, {name: array.shape for name, array in checked_feeds(program, inputs).items()})
        run_passes(program, "dce,decompose,fold-shapes,canonicalize,cse,dce", verify=False)
        split = {name: self._attr(name, value.rank).dims_mapping for name, value in program.inputs.items()}
        own = partition(
            program, self._mesh, propagate(program, self._mesh, self._stored | split), self._stored, world().rank
        )
        run_passes(own, "canonicalize,bucket-all-reduces", verify=False)
        return own

    def own_inputs(self, program: Program, inputs: Arrays, store: Store) -> Arrays:
        return {name: self.cut(name, array) for name, array in checked_feeds(program, inputs).items()}
