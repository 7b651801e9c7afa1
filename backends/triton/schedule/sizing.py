"""What is known and what is guessed about a program's symbolic sizes."""

from collections.abc import Sequence

from ....ir import prim, sizes
from ....ir.core import Value
from ....ir.program import Program
from ....ir.sizes import Expr, Shape, Size
from ..options import BATCHES

_TYPICAL_LENGTH = 256


class SizeFacts:
    """`batches` are guesses, smallest first, for the first axis of each input."""

    def __init__(self, program: Program, batches: Sequence[int] = BATCHES) -> None:
        self._batches = batches
        self._batch_symbols = {str(value.shape[0]) for value in program.body.arguments if value.rank}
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
        return self._guess(size, self._batches[len(self._batches) // 2])

    def cases(self, extents: Sequence[Size]) -> tuple[tuple[int, ...], ...]:
        """Guesses for each of the batches."""
        return tuple(dict.fromkeys(tuple(self._guess(size, batch) for size in extents) for batch in self._batches))

    def _guess(self, size: Size, batch: int) -> int:
        names = (each.text for each in sizes.symbols(size))
        guesses = {name: batch if name in self._batch_symbols else _TYPICAL_LENGTH for name in names}
        return max(sizes.evaluate(size, guesses), 1)
