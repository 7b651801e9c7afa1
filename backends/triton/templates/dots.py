"""The text of a product of two tiles on tensor cores, at each precision."""

from ....ir.core import Op, Value
from ....ir.types import HALVES
from ...runtime.rounding import ROUND_TO_TF32
from ..schedule.costs import unit_of
from .arithmetic import type_text
from .emitter import Emitter

_HALF_UNITS = {dtype.name: dtype for dtype in HALVES}
# Tensor cores drop the low bits of a float32, which would make every product too small.
_ROUNDED = 'tl.inline_asm_elementwise("{instruction}", "=r,r", [{tile}], tl.float32, True, 1)'
# "tf32x3" rounds its operands, which would make the largest floats infinite.
_HEADROOM = 0.5


class Dots:
    """The products of one op. Each operand goes through `prepare`, and each result through `restore`."""

    def __init__(self, code: Emitter, op: Op) -> None:
        self._code = code
        self.unit = unit_of(op, code.options)

    def prepare(self, tile: str, source: Value) -> str:
        if self.unit == "tf32x3":
            self._code.refine(f"{tile} *= {_HEADROOM}")
        elif source not in self._code.rounded:
            self.round(tile)
        return tile

    def round(self, tile: str) -> str:
        """All that an operand between 0 and 1 needs."""
        if self.unit == "tf32":
            self._code.refine(f"{tile} = {_ROUNDED.format(instruction=ROUND_TO_TF32, tile=tile)}")
        return tile

    def restore(self, tile: str, prepared: int) -> None:
        """`prepared` counts the operands that went through `prepare`."""
        if self.unit == "tf32x3":
            self._code.refine(f"{tile} *= {_HEADROOM**-prepared}")

    def text(self, left: str, right: str, start: str) -> str:
        if self.unit in _HALF_UNITS:
            half = _HALF_UNITS[self.unit]
            return f"tl.dot({left}.to({type_text(half)}), {right}.to({type_text(half)}), {start})"
        return f'tl.dot({left}, {right}, {start}, input_precision="{self.unit}")'
