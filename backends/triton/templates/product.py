"""The template for matrix products and convolutions. Each program computes one tile of the output."""

import functools
import math
from collections.abc import Callable, Sequence

from ....ir import prim
from ....ir.core import Op
from ....ir.sizes import Expr, Size, product
from ....ir.types import DType
from ...runtime.kernel import LARGEST_SPLIT_TILE, Axis, Scratch, Tiles
from ..schedule import tile_model, tile_rules
from ..schedule.products import is_narrow, product_extents, product_work
from ..schedule.tile_rules import SMALLEST_DOT, TileChoice
from .arithmetic import cast_text, in_registers, type_text
from .dots import Dots
from .emitter import Emitter
from .epilogue import finish
from .template import Launch, template
from .tiling import BLOCK, OutputTile
from .window import window
from .writer import Index, Mask, unravel

_PRODUCT = """
    {place_tile}
    acc = tl.zeros([BLOCK_M, BLOCK_N], {dtype})
    {share_depth}
    for start in range({first}, {end}, BLOCK_K):
        ka = start + tl.arange(0, BLOCK_K)[None, :]
        ka_ok = ka < {depth}
        {load_left}
        kb = start + tl.arange(0, BLOCK_K)[:, None]
        kb_ok = kb < {depth}
        {load_right}
        {accumulate}
    {restore}
    {join_parts}
    {epilogue}
"""
_SHARE_DEPTH = """
    share = ({depth} + parts * BLOCK_K - 1) // (parts * BLOCK_K) * BLOCK_K
    first = tl.program_id(0) % parts * share
"""
# The last part of a tile to finish adds them all up, in their order, and alone goes on to the epilogue.
_JOIN_PARTS = """
    if parts > 1:
        slot = tl.arange(0, BLOCK_M)[:, None] * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
        tl.store(partials + tl.program_id(0) * (BLOCK_M * BLOCK_N) + slot, acc)
        tl.debug_barrier()
        if tl.atomic_add(arrivals + tile, 1, sem="acq_rel") != parts - 1:
            return
        tl.store(arrivals + tile, 0)
        acc = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
        for part in range(tile * parts, tile * parts + parts):
            acc += tl.load(partials + part * (BLOCK_M * BLOCK_N) + slot, cache_modifier=".cg")
"""
_FIND_TAP = """
    if {channels} % BLOCK_K == 0:  # a step stays within one tap
        tap = start // {channels}
        c = start % {channels} + tl.arange(0, BLOCK_K)[None, :]
    else:
        tap = ka // {channels}
        c = ka % {channels}
    tap_ok = tap < {taps}
"""
_LEFT_BLOCK, _RIGHT_BLOCK = "[BLOCK_M, BLOCK_K]", "[BLOCK_K, BLOCK_N]"
_WITHOUT_TENSOR_CORES = TileChoice((Tiles((16, 16, 8)), Tiles((8, 8, 4))))


@template(prim.matmul)
def matmul(code: Emitter, anchors: Sequence[Op]) -> Launch:
    (op,) = anchors
    *outer, depth = code.shape(op["x"])
    *batches, columns, _ = code.shape(op["y"])
    rows = outer[len(batches) :]  # against a plain matrix, the batch axes of `x` are just more rows
    tile = OutputTile(code, product(outer[: len(batches)]), product(rows), columns)
    batch, row = unravel(tile.b, outer[: len(batches)]), unravel(tile.m, rows)
    return _product(
        code,
        op,
        tile,
        depth,
        left=lambda k: ((*batch, *row, k), code.mask_of([k])),
        right=lambda k: (*batch, tile.n, k),
        result=(*batch, *row, tile.n),
    )


@template(prim.conv)
def conv(code: Emitter, anchors: Sequence[Op]) -> Launch:
    """A product in which each group is a batch, each pixel a row, and each channel of each tap a step of the depth."""
    (op,) = anchors
    if is_narrow(op):
        return window(code, anchors)
    filters, *taps, channels = op["weight"].shape
    *pixels, _ = code.shape(op.result)
    tap_count, filters_in_group = math.prod(taps), filters // op["groups"]
    tile = OutputTile(code, op["groups"], product(pixels), filters_in_group)
    pixel, filter = unravel(tile.m, pixels), tile.b * filters_in_group + tile.n

    def left(k: Expr) -> tuple[Index, Mask]:
        tap: Size = 0
        c = k
        if tap_count > 1:
            code.write(_FIND_TAP, channels=channels, taps=tap_count)
            tap, c = code.counter("tap", tap_count), code.variable("c", channels)
        position, inside = code.window_position(op, pixel, unravel(tap, taps))
        return (*position, tile.b * channels + c), inside | code.mask_of([tap, c])

    return _product(
        code,
        op,
        tile,
        tap_count * channels,
        left=left,
        right=lambda k: (filter, *unravel(k, [*taps, channels])),
        result=(*pixel, filter),
        hoisted=pixel if tap_count > 1 else (),
    )


def _product(
    code: Emitter,
    op: Op,
    tile: OutputTile,
    depth: Size,
    *,
    left: Callable[[Expr], tuple[Index, Mask]],
    right: Callable[[Expr], Index],
    result: Index,
    hoisted: Index = (),
) -> Launch:
    """`left` and `right` give the index into each operand for steps of the depth, and `left` where it counts."""
    dots, dtype = Dots(code, op), op.result.dtype
    launch = _launch(code, op, dots.unit)
    is_split = launch.split_programs > 0
    ka, kb = code.counter("ka", depth), code.counter("kb", depth)
    code.operand_block = _LEFT_BLOCK

    @functools.cache
    def load_left() -> str:
        return code.filled(op.operands[0], *left(ka))

    @functools.cache
    def load_right() -> str:
        return code.filled(op.operands[-1], right(kb), code.mask_of([kb]))

    def accumulate() -> None:
        a = code.let(f"tl.broadcast_to({load_left()}, {_LEFT_BLOCK})")
        b = code.let(f"tl.broadcast_to({load_right()}, {_RIGHT_BLOCK})")
        if dots.unit == "plain":
            code.line(f"acc += {cast_text(f'tl.sum({a}[:, :, None] * {b}[None, :, :], 1)', dtype)}")
        else:
            code.line(f"acc = {dots.text(dots.prepare(a, op.operands[0]), dots.prepare(b, op.operands[-1]), 'acc')}")

    code.write(
        _PRODUCT,
        place_tile=lambda: tile.place(hoisted, "tl.program_id(0) // parts" if is_split else "tl.program_id(0)"),
        dtype=type_text(in_registers(dtype)),
        depth=depth,
        share_depth=_SHARE_DEPTH if is_split else "",
        first="first" if is_split else 0,
        end=(lambda: f"tl.minimum(first + share, {code.text(depth)})") if is_split else depth,
        load_left=load_left,
        load_right=load_right,
        accumulate=accumulate,
        restore=lambda: dots.restore("acc", prepared=2),
        join_parts=_JOIN_PARTS if is_split else "",
        epilogue=lambda: finish(code, op, "acc", result, [tile.m, tile.n], BLOCK),
    )
    return launch


def _launch(code: Emitter, op: Op, unit: str) -> Launch:
    extents = product_extents(op, code.facts)
    work = product_work(op, unit, code.facts, next(filter(is_narrow, code.region), None))
    if unit == "plain":
        tiles = _WITHOUT_TENSOR_CORES
    elif work.taps or code.options.uses("tile-model"):
        tiles = tile_model.product_tiles(code.target, work, code.facts.cases(extents))
    else:
        tiles = tile_rules.product_tiles(code.target, *map(code.facts.typical, extents))
    # Without tensor cores, the interpreter holds all three blocks of a step at once.
    most = 64 if unit == "plain" else 512
    axes = (
        Axis(),
        Axis("BLOCK_M", least=SMALLEST_DOT, most=most if unit == "plain" else Axis().most),
        Axis("BLOCK_N", least=SMALLEST_DOT, most=most),
        Axis("BLOCK_K", is_looped=True, least=SMALLEST_DOT, most=most),
    )
    if not tiles.is_split:
        return Launch(axes, extents, tiles.candidates, tiles.also_timed, work)
    programs = code.target.split_programs
    scratch = (
        Scratch("partials", DType.f32, programs * LARGEST_SPLIT_TILE),  # a tile of sums for each program
        Scratch("arrivals", DType.i32, programs, is_zeroed=True),  # for each tile, how many of its parts are done
    )
    return Launch(axes, extents, tiles.candidates, tiles.also_timed, work, scratch, programs)
