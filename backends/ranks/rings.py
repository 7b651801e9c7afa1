"""Finds out which ranks are in each of Paddle's rings, and writes that into a program's collectives."""

from collections.abc import Mapping, Sequence

import attrs

from ...ir import IrtoolError, Op, Program
from ...ir.internal_ops import join_ring
from ...ir.mesh import integers
from ...ir.opdef import Family
from ..runtime.collectives import world
from .meetings import agree

Members = tuple[int, ...]


@attrs.frozen
class _Declared:
    """The arguments of a `join_ring`."""

    ring: int
    size: int
    place: int
    endpoints: tuple[str, ...]


def collectives_of(program: Program) -> list[Op]:
    return [op for op in program.body.walk() if op.definition.family is Family.COLLECTIVE]


def checked_members(ring: int, ranks: Sequence[int]) -> Members:
    members, size = integers(ranks), world().size
    if not members or len(set(members)) < len(members):
        raise IrtoolError(f"ring {ring} needs distinct ranks, not {list(members)}")
    if outside := [rank for rank in members if rank not in range(size)]:
        raise IrtoolError(f"ring {ring} has the rank {outside[0]}, but the program runs on {size}")
    return members


class Rings:
    """This rank's rings. The startup programs outrank `given`. Every rank must make it."""

    def __init__(self, startup: Program, given: Mapping[int, Sequence[int]]) -> None:
        self._given = {ring: checked_members(ring, ranks) for ring, ranks in given.items()}
        own = [_Declared(**op.arguments) for op in startup.body if op.definition is join_ring]
        self._declared = {each.ring: each for each in own}
        by_rank = agree(own)
        homes = [next((each.endpoints[each.place] for each in listed if each.endpoints), "") for listed in by_rank]
        self._are_own = len(set(homes) - {""}) == world().size
        if not self._are_own:  # all have one rank's program, whose first ring of all the ranks has them in order
            homes = next((list(each.endpoints) for each in own if len(set(each.endpoints)) == world().size), [])
        self._rank_at = {endpoint: rank for rank, endpoint in enumerate(homes)}

    @property
    def are_of_every_rank(self) -> bool:
        return all(each.size == world().size for each in self._declared.values())

    def bind(self, program: Program) -> None:
        for op in collectives_of(program):
            if isinstance(op["ring"], int):
                try:
                    members = self._members(op["ring"])
                except IrtoolError as error:
                    raise error.at(op.where) from None
                op.set_arguments(op.arguments | {"ring": 0 if (members,) == world().everyone else members})

    def _members(self, ring: int) -> Members:
        declared, given = self._declared.get(ring), self._given.get(ring)
        found = self._from_endpoints(declared) if declared else None
        if found and given and found != given:
            raise IrtoolError(f"the startup program makes ring {ring} of the ranks {list(found)}, not {list(given)}")
        members = found or given
        if members is None and (declared or ring == 0):
            (members,) = world().everyone
        if members is None:
            raise IrtoolError(
                f"nothing says which ranks are in ring {ring} with rank {world().rank}; "
                f"give a startup program that makes it, or --ring {ring}=RANK,RANK"
            )
        if declared and declared.size != len(members):
            raise IrtoolError(f"ring {ring} is for {declared.size} ranks, but runs on {len(members)}")
        return members

    def _from_endpoints(self, declared: _Declared) -> Members | None:
        """One rank's program says nothing of a smaller ring on the others."""
        if not declared.endpoints or not (self._are_own or declared.size == world().size):
            return None
        if absent := [each for each in declared.endpoints if each not in self._rank_at]:
            raise IrtoolError(
                f"ring {declared.ring} is for {declared.size} ranks, and the one at {absent[0]} "
                f"is not among the {world().size} that the program runs on"
            )
        return tuple(self._rank_at[each] for each in declared.endpoints)
