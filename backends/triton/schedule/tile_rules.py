"""Chooses the tiles of products and of attention by fixed rules, on which names of format version 1 depend."""

import attrs

from ...runtime.kernel import Tiles, cdiv, fitted_block
from ..target import Target

SMALLEST_DOT = 16
SMALLEST_TILES = Tiles((SMALLEST_DOT,) * 3, 4, 1)
SMALLEST_ATTENTION = Tiles((SMALLEST_DOT,) * 2, 8)
_ALSO_TIMED = (
    Tiles((128, 128, 32), 8, 3),
    Tiles((128, 64, 32), 4, 4),
    Tiles((64, 64, 64), 4, 3),
    Tiles((64, 32, 32), 4, 4),
)


@attrs.frozen
class TileChoice:
    """If it `is_split`, several programs may share the depth of a tile."""

    candidates: tuple[Tiles, ...]
    also_timed: tuple[Tiles, ...] = ()
    is_split: bool = False


def product_tiles(target: Target, batch: int, rows: int, columns: int, depth: int) -> TileChoice:
    is_split = depth >= 512 and batch * cdiv(rows, 64) * cdiv(columns, 64) <= target.multiprocessors // 2
    block_m, block_n = fitted_block(rows, SMALLEST_DOT, 128), least_padded(columns, (128, 64, 32, 16))
    block_k = fitted_block(depth, SMALLEST_DOT, 32)
    shapes = [(block_m, block_n)]
    for m, n in (128, 64), (64, 64), (64, 32), (32, 32), (16, 16):
        shapes.append((min(block_m, m), min(block_n, n)))
    shapes = list(dict.fromkeys(shapes))
    # Take the largest tile that still gives every multiprocessor work, but keep the 64 rows that wgmma needs.
    # Where the depth is split, that fills the chip instead.
    smallest = 64 * 64 if is_split else 64 * 32
    while shapes[0][0] * shapes[0][1] > smallest:
        if batch * cdiv(rows, shapes[0][0]) * cdiv(columns, shapes[0][1]) >= target.multiprocessors:
            break
        del shapes[0]
    stages = 3 if depth > 2 * block_k else 2
    tiles = [Tiles((m, n, block_k), 8 if m * n >= 128 * 64 else 4, stages) for m, n in shapes]
    return TileChoice((*tiles, SMALLEST_TILES), _ALSO_TIMED, is_split)


def attention_tiles(target: Target, batch: int, queries: int, keys: int) -> TileChoice:
    fills_chip = batch * cdiv(queries, 128) >= target.multiprocessors
    shapes = [(128, 32, 8)] if fills_chip else []
    shapes += [(64, 32, 4), (64, 16, 4), (32, 32, 4), (16, 16, 4), (16, 16, 8)]
    fitted = (
        Tiles((fitted_block(queries, SMALLEST_DOT, m), fitted_block(keys, SMALLEST_DOT, n)), warps)
        for m, n, warps in shapes
    )
    return TileChoice(tuple(dict.fromkeys(fitted)), also_timed=(Tiles((128, 64), 8), Tiles((64, 64), 4)))


def least_padded(extent: int, blocks: tuple[int, ...]) -> int:
    """The first block that wastes at most a quarter, or else the last."""
    return next((block for block in blocks if 3 * cdiv(extent, block) * block <= 4 * extent), blocks[-1])
