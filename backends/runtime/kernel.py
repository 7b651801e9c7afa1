"""A kernel as the runtime sees it: its source, its arguments, its grid, and its binary."""

import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

import attrs

from ...ir.types import DType

HEADER = "import triton\nimport triton.language as tl\nfrom triton.language.extra import libdevice\n"
# The primitives of one operand that kernels take from libdevice, for which the interpreter needs stand-ins.
LIBDEVICE_UNARY = "expm1 log1p tan asin acos atan sinh cosh tanh asinh acosh atanh trunc round".split()
POINTER_ALIGNMENT = 16  # what compiled kernels take for granted
LARGEST_SPLIT_TILE = 128 * 64
INTERPRETED_ELEMENTS = 1 << 18  # in a tile: the interpreter's time goes by the number of operations, not their size
_FEWEST_STEPS, _MOST_PARTS = 4, 32

Integers: TypeAlias = tuple[int, ...]


def cdiv(count: int, step: int) -> int:
    return -(-count // step)


def next_power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def fitted_block(extent: int, least: int, most: int) -> int:
    return max(min(next_power_of_two(extent), most), least)


@attrs.frozen
class Axis:
    """One extent of a launch. A program takes a `block` of it, or one element if it names none.

    If it `is_looped`, each program goes along all of it instead. The interpreter's block is from `least` to `most`.
    """

    block: str | None = None
    is_looped: bool = False
    least: int = 1
    most: int = INTERPRETED_ELEMENTS


@attrs.frozen
class Tiles:
    blocks: Integers
    warps: int = 4
    stages: int = 2


@attrs.frozen
class Scratch:
    """Memory that all kernels which give it this name share. One that `is_zeroed` is zeros before and after each."""

    name: str
    dtype: DType
    count: int
    is_zeroed: bool = False


@attrs.frozen
class Work:
    """What a kernel does for each point of its extents: `flops`, on the `unit` of a GPU that `costs.py` names so.

    In a product, each element of the left side may be computed from as many loads as it has `taps`. Windows
    overlap or skip, so each such element stands for `footprint` elements of memory.
    """

    unit: str = "plain"
    flops: float = 0
    taps: int = 0
    footprint: float = 1


@attrs.frozen
class Kernel:
    """`source` takes `pointers`, then `size_count` integers, then the block sizes of its `axes`.

    A launch gives it `reads` buffers that it reads, then those that it writes, and last `rereads` that it does both to.
    Its `scratch` is the last of those. `accumulates` means that its first output must start as zeros.
    `candidates` are the tiles to try on a GPU, best first, and `also_timed` more for autotuning.
    With `split_programs`, up to that many programs share the work, and its last integer is the number of `parts`.
    A batch takes only its table as a pointer. Its `members` say, for each kind of kernel in it, how many there are, how
    many rows each has, and how many elements of a row a program takes at a time.
    """

    name: str
    source: str = attrs.field(repr=False)
    axes: tuple[Axis, ...]
    pointers: tuple[DType, ...]
    size_count: int
    candidates: tuple[Tiles, ...]
    reads: int
    rereads: int = 0
    accumulates: bool = False
    split_programs: int = 0
    scratch: tuple[Scratch, ...] = ()
    members: tuple[tuple[int, int, int], ...] = ()
    also_timed: tuple[Tiles, ...] = ()
    work: Work = attrs.field(factory=Work)
    may_overlap: bool = False

    @property
    def block_names(self) -> tuple[str, ...]:
        return block_names(self.axes)

    @property
    def on_tensor_cores(self) -> bool:
        return self.work.unit != "plain"

    def tile_counter(self, tiles: Tiles) -> Callable[[Integers], int]:
        """The function from extents to the number of tiles. The grid has one axis, of `parts` programs for each."""
        if self.members:
            total = sum(count * cdiv(rows, cdiv(tiles.blocks[0], width)) for count, rows, width in self.members)
            return lambda extents: total
        blocks = dict(zip(self.block_names, tiles.blocks))
        shared_out = [
            (place, blocks[axis.block] if axis.block else 1)
            for place, axis in enumerate(self.axes)
            if not axis.is_looped
        ]

        def count_tiles(extents: Integers) -> int:
            count = 1
            for place, block in shared_out:
                count *= cdiv(extents[place], block)
            return count

        return count_tiles

    def parts(self, tile_count: int, depth: int, tiles: Tiles) -> int:
        return split_parts(self.split_programs, tile_count, depth, tiles)


def block_names(axes: Iterable[Axis]) -> tuple[str, ...]:
    return tuple(axis.block for axis in axes if axis.block)


def split_parts(most_programs: int, tile_count: int, depth: int, tiles: Tiles) -> int:
    """How many programs share the depth of each tile, where the tiles alone would leave most of a GPU idle."""
    if math.prod(tiles.blocks[:2]) > LARGEST_SPLIT_TILE:
        return 1
    spare = most_programs // max(tile_count, 1)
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
