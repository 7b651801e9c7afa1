"""Gives each program one tile of a matrix, for the templates of products and of windows."""

from collections.abc import Sequence

from ....ir.sizes import Expr, Size
from .emitter import Emitter

BLOCK = "[BLOCK_M, BLOCK_N]"
# Neighbouring programs share their rows, which are then read from the cache.
_PLACE_TILE = """
    across = ({columns} + BLOCK_N - 1) // BLOCK_N
    tile = {program}
    band = tile // across
    {find_batch}
    m = {band_in_batch} * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    m_ok = m < {rows}
    n = tile % across * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    n_ok = n < {columns}
"""
_FIND_BATCH = """
    down = ({rows} + BLOCK_M - 1) // BLOCK_M
    b = band // down
"""


class OutputTile:
    """`b`, `m` and `n` are the batch, the rows and the columns of a program's tile."""

    def __init__(self, code: Emitter, batches: Size, rows: Size, columns: Size) -> None:
        self._code, self._rows, self._columns = code, rows, columns
        self._is_batched = batches != 1
        self.b: Size = code.variable("b", batches) if self._is_batched else 0
        self.m: Expr = code.counter("m", rows)
        self.n: Expr = code.counter("n", columns)

    def place(self, hoisted: Sequence[Size] = (), program: str = "tl.program_id(0)") -> None:
        """`hoisted` are indices to compute now, and not in each step of a loop."""
        self._code.write(
            _PLACE_TILE,
            rows=self._rows,
            columns=self._columns,
            program=program,
            find_batch=_FIND_BATCH if self._is_batched else "",
            band_in_batch="band % down" if self._is_batched else "band",
        )
        for index in hoisted:
            self._code.text(index)
