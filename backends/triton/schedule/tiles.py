"""Chooses block sizes for a target.

They follow from resource limits and from filling the chip. They have not been tuned by timing.
"""

from ...runtime.kernel import Kernel, Template, Tiles, cdiv, fitted_block, next_power_of_two
from ..target import Target

SMALLEST_DOT = 16
_ALSO_TIMED = {
    Template.POINTWISE: [Tiles((512,)), Tiles((4096,), 8)],
    Template.WINDOW: [Tiles((32, 64), 8), Tiles((32, 32)), Tiles((8, 128))],
    Template.DOT: [
        Tiles((128, 128, 32), 8, 3),
        Tiles((128, 64, 32), 4, 4),
        Tiles((64, 64, 64), 4, 3),
        Tiles((64, 32, 32), 4, 4),
    ],
    Template.ATTENTION: [Tiles((128, 64), 8), Tiles((64, 64), 4)],
}


def pointwise_candidates(target: Target, elements: int) -> tuple[Tiles, ...]:
    block = fitted_block(elements // target.multiprocessors, 128, 1024)
    return tuple(Tiles((block >> shift,)) for shift in range(4) if block >> shift >= 128)


def row_candidates(target: Target, rows: int, length: int, contiguous: bool, whole_rows: bool) -> tuple[Tiles, ...]:
    """If a row is not `contiguous`, neighbouring rows are, and a block takes several to read whole sectors."""
    least_rows = 1 if contiguous else fitted_block(rows, 1, 8)
    candidates = []
    for elements, warps in (2048, 4), (2048, 8), (1024, 8), (512, 16):
        block_r = next_power_of_two(length) if whole_rows else fitted_block(length, 16, elements // least_rows)
        block_x = fitted_block(rows // target.multiprocessors, least_rows, max(elements // block_r, 1))
        candidates.append(Tiles((block_x, block_r), min(warps, fitted_block(block_x * block_r // 32, 1, 16))))
    return tuple(dict.fromkeys(candidates))


def window_candidates(target: Target, pixels: int, channels: int) -> tuple[Tiles, ...]:
    block_n = _least_padded(channels, (64, 32, 16, 8, 4))
    # At least four for each thread, which it loads at once.
    elements = fitted_block(pixels * channels // target.multiprocessors, 512, 1024)
    return tuple(Tiles((max((elements >> shift) // block_n, 1), block_n)) for shift in range(4))


def dot_candidates(
    target: Target, batch: int, rows: int, columns: int, depth: int, on_tensor_cores: bool
) -> tuple[Tiles, ...]:
    if not on_tensor_cores:
        return Tiles((16, 16, 8)), Tiles((8, 8, 4))
    block_m, block_n = fitted_block(rows, SMALLEST_DOT, 128), _least_padded(columns, (128, 64, 32, 16))
    block_k = fitted_block(depth, SMALLEST_DOT, 32)
    shapes = [(block_m, block_n)]
    for m, n in (128, 64), (64, 64), (64, 32), (32, 32), (16, 16):
        shapes.append((min(block_m, m), min(block_n, n)))
    shapes = list(dict.fromkeys(shapes))
    # Take the largest tile that still gives every multiprocessor work, but keep the 64 rows that wgmma needs.
    # Where the depth is split, that fills the chip instead.
    smallest = 64 * 64 if is_worth_splitting(target, batch, rows, columns, depth) else 64 * 32
    while shapes[0][0] * shapes[0][1] > smallest:
        if batch * cdiv(rows, shapes[0][0]) * cdiv(columns, shapes[0][1]) >= target.multiprocessors:
            break
        del shapes[0]
    stages = 3 if depth > 2 * block_k else 2
    tiles = [Tiles((m, n, block_k), 8 if m * n >= 128 * 64 else 4, stages) for m, n in shapes]
    return (*tiles, Tiles((SMALLEST_DOT,) * 3, 4, 1))


def is_worth_splitting(target: Target, batch: int, rows: int, columns: int, depth: int) -> bool:
    return depth >= 512 and batch * cdiv(rows, 64) * cdiv(columns, 64) <= target.multiprocessors // 2


def attention_candidates(target: Target, batch: int, queries: int, keys: int) -> tuple[Tiles, ...]:
    shapes = [(128, 32, 8)] * (batch * cdiv(queries, 128) >= target.multiprocessors)
    shapes += [(64, 32, 4), (64, 16, 4), (32, 32, 4), (16, 16, 4), (16, 16, 8)]
    fitted = (
        Tiles((fitted_block(queries, SMALLEST_DOT, m), fitted_block(keys, SMALLEST_DOT, n)), warps)
        for m, n, warps in shapes
    )
    return tuple(dict.fromkeys(fitted))


def tuning_candidates(kernel: Kernel) -> list[Tiles]:
    """What is worth timing on a GPU: the usual choices, and larger ones that the size guesses may have ruled out."""
    others = (
        _ALSO_TIMED.get(kernel.template, []) if kernel.on_tensor_cores or kernel.template is not Template.DOT else []
    )
    return list(dict.fromkeys([*kernel.candidates[:3], *others]))


def _least_padded(extent: int, blocks: tuple[int, ...]) -> int:
    """The first block that wastes at most a quarter, or else the last."""
    return next((block for block in blocks if 3 * cdiv(extent, block) * block <= 4 * extent), blocks[-1])
