"""Chooses the tiles of products and of attention by the cost model."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Sequence

from ...runtime.kernel import Integers, Tiles, Work, cdiv, fitted_block
from ..target import Target
from .costs import attention_needs, attention_seconds, itemsize_of, product_seconds, registers, shared_bytes
from .tile_rules import SMALLEST_ATTENTION, SMALLEST_DOT, SMALLEST_TILES, TileChoice

_MOST_ROWS, MOST_COLUMNS, _MOST_KEYS, _MOST_BYTES_OF_DEPTH = 128, 256, 64, 128
_MOST_REGISTERS, _MOST_STAGES = 208, 4
_MOST_PIPELINED_TAPS = 9  # Triton takes 20 seconds to pipeline 25
_TIMED = 6
# Splitting the depth makes a kernel longer, so it must gain more than the model's error.
_GAIN_OF_A_SPLIT = 1.1


@functools.cache
def product_tiles(target: Target, work: Work, cases: tuple[Integers, ...]) -> TileChoice:
    """The tiles that are best in geometric mean over `cases`, each of which gives the product's four extents."""
    largest = tuple(map(max, zip(*cases)))
    choices = list(_choices(target, work, largest))

    def seconds(is_split: bool) -> dict[Tiles, list[float]]:
        return {tiles: [product_seconds(target, work, tiles, case, is_split) for case in cases] for tiles in choices}

    whole, split = seconds(False), seconds(True)
    best_whole, best_split = (min(each.values(), key=math.prod) for each in (whole, split))
    is_split = any(a > b * _GAIN_OF_A_SPLIT for a, b in zip(best_whole, best_split))
    times = split if is_split else whole
    ranked = sorted(choices, key=lambda tiles: math.prod(times[tiles]))
    candidates = _ever_smaller(ranked, functools.partial(registers, work), last=SMALLEST_TILES)
    return TileChoice(candidates, tuple(ranked[:_TIMED]), is_split)


@functools.cache
def attention_tiles(target: Target, work: Work, cases: tuple[Integers, ...]) -> TileChoice:
    """Each case gives the number of batches, of queries and of keys."""
    _, queries, keys = map(max, zip(*cases))
    choices = [SMALLEST_ATTENTION]
    for m, n in itertools.product(_blocks(queries, _MOST_ROWS), _blocks(keys, _MOST_KEYS)):
        tiles = Tiles((m, n), warps=8 if m == _MOST_ROWS else 4)
        held, staged = attention_needs(work, tiles)
        if held <= _MOST_REGISTERS and staged <= target.shared_bytes:
            choices.append(tiles)
    ranked = sorted(
        choices, key=lambda tiles: math.prod(attention_seconds(target, work, tiles, case) for case in cases)
    )
    candidates = _ever_smaller(ranked, lambda tiles: attention_needs(work, tiles)[0], last=SMALLEST_ATTENTION)
    return TileChoice(candidates, tuple(ranked[:_TIMED]))


def _ever_smaller(ranked: Sequence[Tiles], size: Callable[[Tiles], int], last: Tiles) -> tuple[Tiles, ...]:
    """Should the compiler spill, or take more shared memory than the model thinks, only smaller tiles can help."""
    candidates = [ranked[0]]
    for tiles in ranked:
        if size(tiles) < size(candidates[-1]):
            candidates.append(tiles)
    return tuple(dict.fromkeys([*candidates, last]))


def best_seconds(target: Target, work: Work, extents: Integers) -> float:
    chosen = product_tiles(target, work, (extents,))
    return product_seconds(target, work, chosen.candidates[0], extents, chosen.is_split)


def _choices(target: Target, work: Work, extents: Integers) -> Iterator[Tiles]:
    _, rows, columns, depth = extents
    deepest = _MOST_BYTES_OF_DEPTH // itemsize_of(work.unit)
    widths = _blocks(columns, MOST_COLUMNS)
    if work.taps:
        del widths[1:]  # a second tile would compute the prologue again
    for blocks in itertools.product(_blocks(rows, _MOST_ROWS), widths, _blocks(depth, deepest)):
        for stages in _stages(target, work, blocks, cdiv(depth, blocks[2])):
            has_few_registers = registers(work, Tiles(blocks, 4, stages)) <= _MOST_REGISTERS * 2 // 3
            tiles = Tiles(blocks, 4 if has_few_registers else 8, stages)
            if registers(work, tiles) <= _MOST_REGISTERS:
                yield tiles


def _stages(target: Target, work: Work, blocks: Integers, steps: int) -> list[int]:
    """The longest pipeline that fits and has steps to fill it. A prologue may be better off with none."""
    most = min(steps + 1, _MOST_STAGES) if work.taps <= _MOST_PIPELINED_TAPS else 1
    fitting = [n for n in range(1, most + 1) if shared_bytes(work, blocks, n) <= target.shared_bytes]
    return [n for n in reversed(fitting) if n == fitting[-1] or (work.taps and n == 1)]


def _blocks(extent: int, most: int) -> list[int]:
    """The powers of two worth trying, largest first."""
    largest = fitted_block(extent, SMALLEST_DOT, most)
    return [largest >> shift for shift in range((largest // SMALLEST_DOT).bit_length())]
