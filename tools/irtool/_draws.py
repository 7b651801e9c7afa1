"""What comparing two forms of a model must know of its random numbers."""

from .ir import Op, Program, pd
from .ir.dependence import draws_numbers, following
from .passes.manager import run_passes


def random_outputs(program: Program) -> set[str]:
    """The outputs that a random op may bear on."""

    def draws(op: Op) -> bool:
        return draws_numbers(op) or any(draws(inner) for region in op.regions for inner in region)

    drawn = following(program.body, [result for op in program.body if draws(op) for result in op.results])
    return {name for name, value in program.outputs.items() if value in drawn}


def drawing_like(program: Program, model: Program) -> Program:
    """`program`, changed to draw the numbers of `model` if it has the same random ops in the same order.

    An op's stream follows from the name of its result, which is another in each format.
    """
    if not random_outputs(model):
        return program
    changed = program.copy()
    ours, theirs = _draws(changed), _draws(model.copy())
    if [op.definition for op in ours] != [op.definition for op in theirs]:
        return program
    keys, wanted = ([op["key"].op for op in ops] for ops in (ours, theirs))
    if sorted(key["number"] for key in keys) == sorted(key["number"] for key in wanted):
        return program  # a pass may have moved them
    for key, other in zip(keys, wanted):
        key.set_arguments(key.arguments | {"number": other["number"]})
    return changed


def _draws(program: Program) -> list[Op]:
    """The ops that are needed and draw from the program's seed. One with a seed of its own has a constant key."""
    run_passes(program, "dce")
    ops = [op for op in program.body.walk() if draws_numbers(op)]
    return [op for op in ops if op["key"].made_by(pd.fold_in) and op["key"].contents is None]
