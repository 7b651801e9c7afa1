"""A generated kernel, and one use of it in a program."""

import enum
import math

import attrs

from ...ir.sizes import Size
from ...ir.types import DType
from ..triton.schedule.sizing import MULTIPROCESSORS

HEADER = "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice\n"
MOST_SPLIT_PROGRAMS, LARGEST_SPLIT_TILE = 2 * MULTIPROCESSORS, 128 * 64
_FEWEST_STEPS, _MOST_PARTS = 4, 32


class Template(enum.Enum):
    """The loop nest of a kernel. The value says what its extents count, and then names its block sizes."""

    POINTWISE = "elements", ("BLOCK",)
    ROWS = "rows, and the elements reduced in each", ("BLOCK_X", "BLOCK_R")
    WINDOW = "pixels and channels", ("BLOCK_M", "BLOCK_N")
    DOT = "batches, and then as in a matrix product", ("BLOCK_M", "BLOCK_N", "BLOCK_K")
    ATTENTION = "batches, queries and keys", ("BLOCK_M", "BLOCK_N")
    FIXED = "programs, whose blocks are part of the source", ()
    BATCH = "nothing: its members are pointwise and row kernels, whose pointers are in a table", ("ELEMENTS",)

    @property
    def block_names(self) -> tuple[str, ...]:
        return tuple(self.value[1])


@attrs.frozen
class Tiles:
    blocks: tuple[int, ...]
    warps: int = 4
    stages: int = 2


@attrs.frozen
class Kernel:
    """`source` takes `pointers`, then `size_count` integers, then the block sizes of its template.

    `candidates` are the tiles to try on a GPU, best first. `whole_rows` means that a block must span a row.
    With `can_split`, its last two pointers are scratch memory and its last integer is the number of `parts`.
    `accumulates` means that its output must start as zeros. A batch's `members` say, for each kind of kernel in it,
    how many there are, how many rows each has, and how many elements of a row a program takes at a time.
    """

    name: str
    source: str
    template: Template
    pointers: tuple[DType, ...]
    size_count: int
    candidates: tuple[Tiles, ...]
    whole_rows: bool = False
    on_tensor_cores: bool = False
    accumulates: bool = False
    can_split: bool = False
    members: tuple[tuple[int, int, int], ...] = ()

    def programs(self, extents: tuple[int, ...], tiles: Tiles) -> int:
        """The size of the grid, which has one axis."""
        return self._tile_count(extents, tiles) * self.parts(extents, tiles)

    def parts(self, extents: tuple[int, ...], tiles: Tiles) -> int:
        """How many programs share the depth of each tile, where the tiles alone would leave most of a GPU idle."""
        if not self.can_split or math.prod(tiles.blocks[:2]) > LARGEST_SPLIT_TILE:
            return 1
        spare = MOST_SPLIT_PROGRAMS // max(self._tile_count(extents, tiles), 1)
        return max(min(spare, extents[-1] // (_FEWEST_STEPS * tiles.blocks[-1]), _MOST_PARTS), 1)

    def _tile_count(self, extents: tuple[int, ...], tiles: Tiles) -> int:
        if self.template is Template.FIXED:
            return extents[0]
        if self.template is Template.BATCH:
            return sum(count * -(-rows // -(-tiles.blocks[0] // width)) for count, rows, width in self.members)
        spread = extents if self.template in (Template.POINTWISE, Template.WINDOW) else extents[:-1]
        blocks = (1, *tiles.blocks) if self.template in (Template.DOT, Template.ATTENTION) else tiles.blocks
        return math.prod(-(-extent // block) for extent, block in zip(spread, blocks))


@attrs.frozen
class KernelCall:
    """`faults` are the messages for the flags that the kernel can raise, through its last pointer.

    A member of a batch has the batch's kernel, and its pointers go into the table from `table_offset` on.
    """

    kernel: Kernel
    sizes: tuple[Size, ...]
    extents: tuple[Size, ...]
    faults: tuple[str, ...]
    table_offset: int | None = None
    is_launched: bool = True  # of a batch, only the last member is
