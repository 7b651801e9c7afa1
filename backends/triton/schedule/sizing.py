"""What is known and what is guessed about a program's symbolic sizes."""

from ....ir import prim, sizes
from ....ir.core import Value
from ....ir.program import Program
from ....ir.sizes import Expr, Shape, Size

_TYPICAL_BATCH, _TYPICAL_LENGTH = 1, 256


class SizeFacts:
    def __init__(self, program: Program) -> None:
        self._batches = {str(value.shape[0]) for value in program.body.arguments if value.rank}
        self._simpler: dict[Size, Size] = {}
        for op in program.body:
            if op.definition is prim.require and op["relation"] == "==":
                pair = {self.canonical(op["left"]), self.canonical(op["right"])}
                if len(pair) == 2 and not any(map(sizes.depends_on_data, pair)):
                    simpler, other = sorted(pair, key=prim.complexity)
                    # A size of 1 marks an axis that broadcasts, so no other size may turn into it.
                    if isinstance(other, Expr) and simpler != 1:
                        self._simpler[other] = simpler

    def canonical(self, size: Size) -> Size:
        """The simplest of the sizes that the program requires to be equal to this one."""
        while size in self._simpler:
            size = self._simpler[size]
        return size

    def shape(self, value: Value) -> Shape:
        return tuple(map(self.canonical, value.shape))

    def typical(self, size: Size) -> int:
        """A guess for weighing choices. It ignores real inputs, so that no new input size changes a kernel."""
        names = (each.text for each in sizes.symbols(size))
        guesses = {name: _TYPICAL_BATCH if name in self._batches else _TYPICAL_LENGTH for name in names}
        return max(sizes.evaluate(size, guesses), 1)
