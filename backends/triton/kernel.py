"""A generated kernel, and one use of it in a program."""

import enum
import math

import attrs

from ...ir.sizes import Size
from ...ir.types import DType

HEADER = "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice\n"


class Template(enum.Enum):
    """The loop nest of a kernel. The value names its block sizes, one for each of its last extents."""

    POINTWISE = ("BLOCK",)  # elements
    ROWS = ("BLOCK_X", "BLOCK_R")  # rows, and the elements reduced in each
    WINDOW = ("BLOCK_M", "BLOCK_N")  # pixels, channels
    DOT = ("BLOCK_M", "BLOCK_N", "BLOCK_K")  # batch, then as in a matrix product
    FIXED = ()  # programs, whose blocks are part of the source
    BATCH = ("ELEMENTS",)  # many pointwise and row kernels, whose pointers are in a table


@attrs.frozen
class Tiles:
    blocks: tuple[int, ...]
    warps: int = 4
    stages: int = 2


@attrs.frozen
class Kernel:
    """`source` takes `pointers`, then `size_count` integers, then the block sizes of its template.

    `candidates` are the tiles to try on a GPU, best first. `whole_rows` means that a block must span a row.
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
    members: tuple[tuple[int, int, int], ...] = ()

    def programs(self, extents: tuple[int, ...], tiles: Tiles) -> int:
        """The size of the grid, which has one axis."""
        if self.template is Template.FIXED:
            return extents[0]
        if self.template is Template.BATCH:
            return sum(count * -(-rows // -(-tiles.blocks[0] // width)) for count, rows, width in self.members)
        spread = extents if self.template in (Template.POINTWISE, Template.WINDOW) else extents[:-1]
        blocks = (1, *tiles.blocks) if self.template is Template.DOT else tiles.blocks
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
