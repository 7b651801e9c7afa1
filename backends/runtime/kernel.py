"""A kernel as the runtime sees it: its source, its arguments, its grid, and its binary."""

import enum
import math
from collections.abc import Callable
from typing import TypeAlias

import attrs

from ...ir.types import DType

HEADER = "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice\n"
# The primitives of one operand that kernels take from libdevice, for which the interpreter needs stand-ins.
LIBDEVICE_UNARY = "expm1 log1p tan asin acos atan sinh cosh tanh asinh acosh atanh trunc round".split()
POINTER_ALIGNMENT = 16  # what compiled kernels take for granted
LARGEST_SPLIT_TILE = 128 * 64
_FEWEST_STEPS, _MOST_PARTS = 4, 32

Integers: TypeAlias = tuple[int, ...]


def cdiv(count: int, step: int) -> int:
    return -(-count // step)


def next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def fitted_block(extent: int, least: int, most: int) -> int:
    return max(min(next_power_of_two(extent), most), least)


class Template(enum.Enum):
    """The loop nest of a kernel. The value says what its extents count, and then names its block sizes."""

    POINTWISE = "elements", ("BLOCK",)
    ROWS = "rows, and the elements reduced in each", ("BLOCK_X", "BLOCK_R")
    WINDOW = "pixels and channels", ("BLOCK_M", "BLOCK_N")
    DOT = "batches, and then as in a matrix product", ("BLOCK_M", "BLOCK_N", "BLOCK_K")
    ATTENTION = "batches, queries and keys", ("BLOCK_M", "BLOCK_N")
    MERGE = "elements, each of which searches several runs at once", ("BLOCK",)
    FIXED = "programs, whose blocks are part of the source", ()
    BATCH = "nothing: its members are pointwise and row kernels, whose pointers are in a table", ("ELEMENTS",)

    @property
    def block_names(self) -> tuple[str, ...]:
        return tuple(self.value[1])


@attrs.frozen
class Tiles:
    blocks: Integers
    warps: int = 4
    stages: int = 2


@attrs.frozen
class Kernel:
    """`source` takes `pointers`, then `size_count` integers, then the block sizes of its template.

    A launch gives it `reads` buffers that it reads, then those that it writes, and last `rereads` that it does both to.
    `candidates` are the tiles to try on a GPU, best first. `whole_rows` means that a block must span a row.
    `accumulates` means that its first output must start as zeros.
    With `split_programs`, up to that many programs share the work, and its last integer is the number of `parts`.
    A batch takes only its table as a pointer. Its `members` say, for each kind of kernel in it, how many there are, how
    many rows each has, and how many elements of a row a program takes at a time.
    """

    name: str
    source: str = attrs.field(repr=False)
    template: Template
    pointers: tuple[DType, ...]
    size_count: int
    candidates: tuple[Tiles, ...]
    reads: int
    rereads: int = 0
    whole_rows: bool = False
    on_tensor_cores: bool = False
    accumulates: bool = False
    split_programs: int = 0
    members: tuple[tuple[int, int, int], ...] = ()
    may_overlap: bool = False

    def tile_counter(self, tiles: Tiles) -> Callable[[Integers], int]:
        """The function from extents to the number of tiles. The grid has one axis, of `parts` programs for each."""
        blocks = tiles.blocks
        match self.template:
            case Template.FIXED:
                return lambda extents: extents[0]
            case Template.BATCH:
                total = sum(count * cdiv(rows, cdiv(blocks[0], width)) for count, rows, width in self.members)
                return lambda extents: total
            case Template.WINDOW:
                return lambda extents: cdiv(extents[0], blocks[0]) * cdiv(extents[1], blocks[1])
            case Template.DOT:
                return lambda extents: extents[0] * cdiv(extents[1], blocks[0]) * cdiv(extents[2], blocks[1])
            case Template.ATTENTION:
                return lambda extents: extents[0] * cdiv(extents[1], blocks[0])
            case Template.POINTWISE | Template.ROWS | Template.MERGE:
                return lambda extents: cdiv(extents[0], blocks[0])

    def parts(self, tile_count: int, depth: int, tiles: Tiles) -> int:
        """How many programs share the depth of each tile, where the tiles alone would leave most of a GPU idle."""
        if math.prod(tiles.blocks[:2]) > LARGEST_SPLIT_TILE:
            return 1
        spare = self.split_programs // max(tile_count, 1)
        return max(min(spare, depth // (_FEWEST_STEPS * tiles.blocks[-1]), _MOST_PARTS), 1)


@attrs.frozen
class Binary:
    """`parameters` counts those of the entry point, to which Triton adds scratch pointers of its own."""

    name: str
    tiles: Tiles
    cubin: bytes = attrs.field(repr=False)
    toolkit: str  # the version of CUDA whose ptxas made it
    threads: int
    parameters: int
    registers: int
    spill_bytes: int
    shared_bytes: int
    matrix_instruction: str | None
    load_bytes: Integers  # the widths of its loads from global memory
    overlaps: bool = False  # it waits for the kernel before it, so it may be launched before that has ended
