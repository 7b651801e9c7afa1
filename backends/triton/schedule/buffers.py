"""Lets kernel results that are never alive at the same time share memory."""

import itertools
from collections.abc import Container

from ....ir import prim
from ....ir.builtin import FUSION, SET_PARAMETER
from ....ir.core import Block, Op, Value
from ....ir.program import Program
from ....passes.manager import register_pass
from .sizing import SizeFacts


@register_pass("plan-buffers")
def plan_buffers(program: Program) -> None:
    """Give each result of a kernel a slot of memory, which it shares with others of its block.

    A slot is as large as its largest value.
    """
    facts = SizeFacts(program)
    regions = (region for op in program.body.walk() if op.definition is not FUSION for region in op.regions)
    _plan_block(program.body, facts, stored_results(program))
    for region in regions:
        _plan_block(region, facts, ())


def _plan_block(block: Block, facts: SizeFacts, stored: Container[Value]) -> None:
    import networkx

    ops = list(block)
    planned = [op for op in ops if op.definition is FUSION]
    # The planned values whose memory a value may be. Any op but a kernel may hand on what it was given.
    roots: dict[Value, set[Value]] = {result: {result} for op in planned for result in op.results}
    last_use: dict[Value, int] = {}
    times = {op: time for time, launch in enumerate(launches(block)) for op in launch}
    for op, time in times.items():
        time = len(ops) if op.definition is SET_PARAMETER else time
        read = {root for value in op.reads() for root in roots.get(value, ())}
        last_use.update((value, max(time, last_use.get(value, 0))) for value in (*read, *op.results))
        if op.definition is not FUSION:
            roots.update(dict.fromkeys(op.results, read))

    overlaps: networkx.Graph[Value] = networkx.Graph()
    alive: list[Value] = []
    for op in planned:
        alive = [value for value in alive if last_use[value] >= times[op]]
        for result in (result for result in op.results if result not in stored):
            overlaps.add_node(result)
            overlaps.add_edges_from((result, other) for other in alive)
            alive.append(result)
    largest_first = sorted(overlaps, key=lambda value: -facts.typical(value.type.nbytes))
    slots = networkx.greedy_color(overlaps, strategy=lambda graph, colours: largest_first)
    for op in planned:
        op.set_arguments(op.arguments | {"buffers": tuple(map(slots.get, op.results))})


def launches(block: Block) -> list[list[Op]]:
    """The ops in order, each alone unless it is one of a batch of kernels."""

    def batch(op: Op) -> object:
        return op["batch"] if op.definition is FUSION and op["batch"] is not None else op

    return [list(ops) for _, ops in itertools.groupby(block, batch)]


def stored_results(program: Program) -> dict[Value, str]:
    """The results that a kernel can write straight to a parameter's next value, with the parameter's name."""
    results = {name: kernel_result(value, program.body) for name, value in program.updates.items()}
    return {value: name for name, value in reversed(results.items()) if value is not None}


def kernel_result(value: Value, block: Block) -> Value | None:
    """The result of a kernel of this block that has the same bytes as `value`."""
    while alias := value.made_by(prim.reshape):
        value = alias["x"]
    kernel = value.made_by(FUSION)
    return value if kernel and kernel.block is block else None
