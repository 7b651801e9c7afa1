"""Emits the ops that follow from a kernel's anchor, and stores its results.

Everything else is computed backwards, from an index to a value. The epilogue runs forwards: the anchor's tile
already exists, so its index is carried through each view to say where a result belongs.
"""

from collections.abc import Iterable, Sequence

from ....ir import prim
from ....ir.axes import stretches
from ....ir.core import Op, Value
from ....ir.sizes import Expr
from ....ir.types import HALVES
from .arithmetic import cast_text
from .emitter import Emitter, broadcast_index
from .writer import Index


class Epilogue:
    def __init__(self, code: Emitter, anchors: Sequence[Op]) -> None:
        self.code, self.anchors = code, anchors
        self.tiles: dict[Value, tuple[str, Index]] = {}
        self.whole_index: Index = ()  # for a reduction, the index of its input in the current loop
        self._members = {op.result for op in self.anchors}
        # Of a reduction's epilogue, the values that have an element for each element of the input, not for each row.
        self.spanning: set[Value] = set()
        for op in code.region:
            inside = [x for x in op.operands if x in self._members]
            if inside and op.results and op not in self.anchors:
                self._members.add(op.result)
                if any(x in self.spanning or self._is_stretched(op, x) for x in inside):
                    self.spanning.add(op.result)

    @staticmethod
    def _is_stretched(op: Op, operand: Value) -> bool:
        return op.definition not in (prim.reshape, prim.transpose) and stretches(operand.shape, op.result.shape)

    def at(self, value: Value, index: Index) -> str:
        return self.placed(value)[0] if value in self._members else self.code.at(value, index)

    def placed(self, value: Value) -> tuple[str, Index]:
        """The tile of a value of the epilogue, and its index."""
        return self.tiles.get(value) or self.code.once(value, lambda: self._follow(value))

    def _follow(self, value: Value) -> tuple[str, Index]:
        op = value.op
        assert op is not None
        if op.definition in (prim.reshape, prim.transpose):
            tile, index = self.placed(op["x"])
            if op.definition is prim.reshape:
                return tile, self.code.reshaped(index, op["x"], value)
            return tile, tuple(index[axis] for axis in op["perm"])
        alike = (x for x in op.operands if x in self._members and not self._is_stretched(op, x))
        index = next((self.placed(x)[1] for x in alike), self.whole_index)
        return self.code.pointwise(op, index, lambda x: self.at(x, broadcast_index(index, x))), index

    def store(self, outputs: Iterable[Value], lanes: Sequence[Expr], block: str) -> None:
        for output in outputs:
            tile, index = self.placed(output)
            self.code.store(output, index, tile, lanes, block)


def finish(code: Emitter, anchor: Op, tile: str, index: Index, lanes: Sequence[Expr], block: str) -> None:
    """Write the epilogue of a kernel whose one anchor has been computed, as `tile` at `index`."""
    if anchor.result.dtype in HALVES:
        tile = code.let(cast_text(tile, anchor.result.dtype))
    epilogue = Epilogue(code, [anchor])
    epilogue.tiles[anchor.result] = tile, index
    epilogue.store(code.region.outputs, lanes, block)
