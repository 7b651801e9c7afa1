"""Tells where an op may take over the memory of an operand, so that a loop adds a row without copying the others."""

from ..ir import prim
from ..ir.builtin import FUSION, IF, WHILE
from ..ir.core import Block, Op, Value
from ..ir.opdef import Family
from ..ir.program import Program

_COMPUTING = (Family.POINTWISE, Family.GATHER, Family.REDUCE, Family.CONTRACTION, Family.WINDOW, Family.SELECTION)
_NEW_MEMORY = (*_COMPUTING, Family.SIZES)


class Lifetimes:
    def __init__(self, program: Program) -> None:
        self._owners = {region: op for op in program.body.walk() for region in op.regions}
        self._homes = {value: block for block in (program.body, *self._owners) for value in block.arguments}

    def is_last_use(self, value: Value, op: Op) -> bool:
        """Whether `op` reads the memory of `value` only as that one operand, and nothing reads it afterwards."""
        home = value.op.block if value.op else self._homes[value]
        earlier: list[Op] = []
        later: list[Op] = [inner for region in op.regions for inner in region]
        inside = op
        while True:
            assert inside.block is not None
            ops = list(inside.block)
            earlier[:0] = ops[: ops.index(inside)]
            later += ops[ops.index(inside) + 1 :]
            if inside.block is home:
                break
            inside = self._owners[inside.block]
            if inside.definition is not IF:
                return False  # the next pass of a loop reads it again
        views = {value}
        for each in earlier:
            if _may_hand_on(each, views):
                views.update(each.results)
        is_read_once = sum(operand in views for operand in op.operands) == 1
        return is_read_once and all(views.isdisjoint(each.reads()) for each in later)

    def is_sole_use(self, value: Value, op: Op) -> bool:
        """Like `is_last_use`, for a backend whose branches and loops hand a tensor on without copying it."""
        pending, seen = [(value, op)], set()
        while pending:
            source, user = pending.pop()
            if not self.is_last_use(source, user):
                return False
            if source in seen:
                continue
            seen.add(source)
            earlier = self._sources(source)
            if earlier is not None:
                pending += earlier
            elif source.op is None or not (source.op.definition is prim.put_row or _is_new(source.op)):
                return False
        return True

    def _sources(self, value: Value) -> list[tuple[Value, Op]] | None:
        """If control flow gives the value, each that it may have been, with the op that handed that on."""
        block: Block | None = self._homes.get(value)
        owner = value.op if block is None else self._owners.get(block)
        if owner is None or owner.definition not in (IF, WHILE):
            return None
        place = (owner.results if block is None else block.arguments).index(value)
        if owner.definition is IF:
            return [(region.outputs[place], region.terminator) for region in owner.regions]
        (body,) = owner.regions
        return [(owner["carried"][place], owner), (body.outputs[place + 1], body.terminator)]


def _is_new(op: Op) -> bool:
    """Whether its results never lie in the memory of an operand."""
    if op.definition is prim.bitcast:
        return False
    return op.definition.family in (*_NEW_MEMORY, Family.SOURCE) or op.definition in (FUSION, prim.pad, prim.concat)


def _may_hand_on(op: Op, views: set[Value]) -> bool:
    if _is_new(op) or views.isdisjoint(op.reads()):
        return False
    inner = (each for region in op.regions for each in region)
    return not views.isdisjoint(op.operands) or any(_may_hand_on(each, views) for each in inner)
