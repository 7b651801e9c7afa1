"""A collective goes on in the background. This says where a backend must wait for it."""

from ..ir.core import Block, Op
from ..ir.opdef import Family


def arrivals(block: Block) -> dict[Op, list[Op]]:
    """The collectives that must be over before an op: those that it is the first to read, or whose block it ends."""
    found: dict[Op, list[Op]] = {}
    under_way: dict[Op, None] = {}
    for op in block:
        for region in op.regions:
            found |= arrivals(region)
        if under_way:
            read = {value.op for value in op.reads()}
            found[op] = [each for each in under_way if each in read or op is block.terminator]
            for collective in found[op]:
                del under_way[collective]
        if op.definition.family is Family.COLLECTIVE:
            under_way[op] = None
    return found
