"""Chooses the outputs of a program by name."""

from collections.abc import Sequence

from .ir import Program
from .ir.names import gradient_of


def select_outputs(program: Program, names: Sequence[str]) -> None:
    """A gradient that the program lacks is built."""
    inputs = program.body.arguments
    known = {name: value for name, value in program.variables.items() if value not in inputs}  # a seed is only a part
    if lacking := [variable for name in names if name not in known and (variable := gradient_of(name))]:
        from .passes.training.gradients import differentiate

        differentiate(program, wrt=lacking)
    program.set_outputs({name: known.get(name) or program.variable(name) for name in names})
