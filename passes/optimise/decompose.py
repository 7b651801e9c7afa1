"""Lowers `pd` ops to primitives."""

from ...ir.program import Program
from ...ir.rebuild import rebuild_in_place
from ..manager import register_pass


@register_pass("decompose")
def decompose(program: Program) -> None:
    """Replace each composite op with its body."""
    rebuild_in_place(program, inline=True)
