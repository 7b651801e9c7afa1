"""The template for reductions and scans: each program takes a few rows, and goes along them."""

import contextlib
from collections.abc import Iterator

from ....ir import prim
from ....ir.core import Op
from ....ir.opdef import Family
from ....ir.sizes import Expr, Size, product
from ....ir.types import FLOATS, DType
from ...runtime.kernel import Template
from ..schedule import tiles
from .arithmetic import cast_text, in_registers, pointwise_text, type_text
from .nest import Nest
from .spine import Spine
from .writer import Index, unravel

_BLOCK = "[BLOCK_X, BLOCK_R]"
_COMBINE = {
    prim.reduce_sum: prim.add, prim.reduce_prod: prim.mul, prim.reduce_max: prim.maximum,
    prim.reduce_min: prim.minimum, prim.cumsum: prim.add, prim.cumprod: prim.mul,
}  # fmt: skip
# Rows up to these lengths are held in registers and read once, however many reductions they take.
_LONGEST_WHOLE_ROW, _LONGEST_WHOLE_COLUMN = 2048, 64


def emit_rows(spine: Spine) -> Nest:
    code, first = spine.code, spine.anchors[0]
    is_scan = first.definition.family is Family.SCAN
    axes = (first["axis"],) if is_scan else first["axes"]
    shape = code.facts.shape(first["x"])
    count = product(size for axis, size in enumerate(shape) if axis not in axes)
    length = product(shape[axis] for axis in axes)
    contiguous = all(axis in axes or size == 1 for axis, size in enumerate(shape) if axis > min(axes, default=0))
    whole = isinstance(length, int) and length <= (_LONGEST_WHOLE_ROW if contiguous else _LONGEST_WHOLE_COLUMN)
    rows = _Rows(spine, axes, whole)
    if is_scan:
        rows.scan(first)
    else:
        for op in spine.anchors:
            rows.reduce(op)
        rows.store()
    candidates = tiles.row_candidates(
        code.target, code.facts.typical(count), code.facts.typical(length), contiguous, whole
    )
    return Nest(Template.ROWS, (count, length), candidates, whole_rows=whole)


class _Rows:
    def __init__(self, spine: Spine, axes: tuple[int, ...], whole: bool) -> None:
        self.spine, self.code, self.whole = spine, spine.code, whole
        shape = self.code.shape(spine.anchors[0]["x"])
        kept = [1 if axis in axes else size for axis, size in enumerate(shape)]
        self.reduced = [size if axis in axes else 1 for axis, size in enumerate(shape)]
        self.length: Size = product(self.reduced)
        self.x = self.code.lanes("x", "tl.program_id(0) * BLOCK_X + tl.arange(0, BLOCK_X)[:, None]", product(kept))
        self.row_index: Index = unravel(self.x, kept)

    @contextlib.contextmanager
    def along(self) -> Iterator[Expr]:
        code, steps = self.code, "tl.arange(0, BLOCK_R)[None, :]"
        with contextlib.ExitStack() as stack:
            if self.whole:
                r = code.once("r", lambda: code.lanes("r", steps, self.length))
            else:
                stack.enter_context(code.block(f"for start in range(0, {code.text(self.length)}, BLOCK_R):"))
                r = code.lanes(code.name("r"), f"start + {steps}", self.length)
            self.spine.whole_index = tuple(a + b for a, b in zip(self.row_index, unravel(r, self.reduced)))
            yield r

    def elements(self, op: Op, r: Expr) -> str:
        """A whole block of the op's input, with its identity past the end of the row."""
        tile, identity = self.spine.at(op["x"], self.spine.whole_index), self.identity(op)
        return self.code.let(f"tl.broadcast_to(tl.where({r}_ok, {tile}, {identity}), {_BLOCK})")

    def identity(self, op: Op) -> str:
        dtype, combine = op.result.dtype, _COMBINE[op.definition]
        value = {prim.add: 0, prim.mul: 1, prim.maximum: dtype.limits[0], prim.minimum: dtype.limits[1]}[combine]
        return self.code.scalar(value, dtype)

    def accumulator(self, op: Op, block: str) -> str:
        name = self.code.name("acc")
        self.code.line(f"{name} = tl.full({block}, {self.identity(op)}, {type_text(in_registers(op.result.dtype))})")
        return name

    def reduce(self, op: Op) -> None:
        code, dtype = self.code, op.result.dtype
        total = "" if self.whole else self.accumulator(op, _BLOCK)
        with self.along() as r:
            part = self.elements(op, r)
            if total:
                code.line(f"{total} = {pointwise_text(_COMBINE[op.definition], [total, part], dtype)}")
        total = total or part
        if op.definition is prim.reduce_prod:
            result = self.last(code.let(f"tl.cumprod({total}, 1)"))
        else:
            result = code.let(f"tl.{op.name.removeprefix('prim.reduce_')}({total}, 1, keep_dims=True)")
        if dtype in FLOATS and op.definition in (prim.reduce_max, prim.reduce_min):  # tl.max and tl.min skip NaN
            has_nan = f"tl.max(({total} != {total}).to(tl.int32), 1, keep_dims=True) > 0"
            result = code.let(f"tl.where({has_nan}, {code.scalar(float('nan'), dtype)}, {result})")
        self.spine.tiles[op.result] = code.let(_narrowed(result, dtype)), self.row_index

    def last(self, tile: str) -> str:
        return self.code.let(f"tl.sum(tl.where(tl.arange(0, BLOCK_R)[None, :] == BLOCK_R - 1, {tile}, 0), 1)[:, None]")

    def store(self) -> None:
        outputs, spanning = self.code.region.outputs, self.spine.spanning
        self.spine.store((each for each in outputs if each not in spanning), [self.x], "[BLOCK_X, 1]")
        if spanning.intersection(outputs):
            with self.along() as r:
                self.spine.store((each for each in outputs if each in spanning), [self.x, r], _BLOCK)

    def scan(self, op: Op) -> None:
        code, dtype = self.code, op.result.dtype
        carry = "" if self.whole else self.accumulator(op, "[BLOCK_X, 1]")
        with self.along() as r:
            result = code.let(f"tl.{op.name.removeprefix('prim.')}({self.elements(op, r)}, 1)")
            if carry:
                result = code.let(pointwise_text(_COMBINE[op.definition], [carry, result], dtype))
                code.line(f"{carry} = {cast_text(self.last(result), in_registers(dtype))}")
            self.spine.tiles[op.result] = code.let(_narrowed(result, dtype)), self.spine.whole_index
            self.spine.store(code.region.outputs, [self.x, r], _BLOCK)


def _narrowed(tile: str, dtype: DType) -> str:
    """Triton widens small integers when it reduces them."""
    return cast_text(tile, dtype) if dtype.itemsize < 4 else tile
