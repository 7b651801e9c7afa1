"""Lets kernel results that are never alive at the same time share memory."""

from ..ir import sizes
from ..ir.builtin import FUSION
from ..ir.core import Value
from ..ir.program import Program
from .manager import register_pass
from .sizing import SizeFacts


@register_pass("plan-buffers")
def plan_buffers(program: Program) -> None:
    """Give each result of a kernel a slot in the arena. A slot is as large as its largest value.

    Results whose size depends on data, and those inside control flow, are left to be allocated as the program runs.
    """
    import networkx

    facts, ops = SizeFacts(program), list(program.body)
    planned = [
        op for op in ops if op.definition is FUSION and not any(sizes.depends_on_data(x.numel) for x in op.results)
    ]
    # The planned values whose memory a value may be. Any op but a kernel may hand on what it was given.
    roots: dict[Value, set[Value]] = {result: {result} for op in planned for result in op.results}
    last_use: dict[Value, int] = {}
    for time, op in enumerate(ops):
        read = {root for value in op.reads() for root in roots.get(value, ())}
        last_use.update(dict.fromkeys([*read, *op.results], time))
        if op.definition is not FUSION:
            roots.update(dict.fromkeys(op.results, read))

    overlaps: networkx.Graph[Value] = networkx.Graph()
    alive: list[Value] = []
    times = {op: time for time, op in enumerate(ops)}
    for op in planned:
        alive = [value for value in alive if last_use[value] >= times[op]]
        for result in op.results:
            overlaps.add_node(result)
            overlaps.add_edges_from((result, other) for other in alive)
            alive.append(result)
    largest_first = sorted(overlaps, key=lambda value: -facts.typical(value.type.nbytes))
    slots = networkx.greedy_color(overlaps, strategy=lambda graph, colours: largest_first)
    for op in planned:
        op.set_arguments(op.arguments | {"buffers": tuple(slots[result] for result in op.results)})
