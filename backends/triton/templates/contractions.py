"""The templates for matrix products, convolutions and pooling. Each program computes one tile of the output."""

import math
from collections.abc import Callable, Sequence

from ....ir import prim
from ....ir.core import Op
from ....ir.sizes import Expr, Size, product
from ....ir.types import DType
from ...runtime.kernel import Template
from ..schedule import tiles
from .arithmetic import cast_text, in_registers, pointwise_text, type_text
from .elements import Elements
from .nest import Nest
from .spine import Spine
from .writer import Index, Mask, unravel

_BLOCK = "[BLOCK_M, BLOCK_N]"
# A group with fewer input channels would leave most of a tensor-core tile empty.
_NARROW_GROUP = 4
_UNROLLED_TAPS = 9
PRECISIONS = ("fp32", "tf32", "fp16")


def emit_matmul(spine: Spine, precision: str) -> Nest:
    code, (op,) = spine.code, spine.anchors
    x, y = op["x"], op["y"]
    split = y.rank - 2  # against a plain matrix, the batch axes of `x` are just more rows

    def extents(shape: Sequence[Size], columns: Size) -> tuple[Size, ...]:
        return product(shape[:split]), product(shape[split:-1]), columns, shape[-1]

    shape = code.shape(x)
    batches, rows, columns, depth = extents(shape, code.shape(y)[-2])
    nest = _dot_nest(code, op, extents(code.facts.shape(x), code.facts.shape(y)[-2]))
    b, m, n = _place_tile(code, batches, rows, columns, nest.can_split)
    batch, row = unravel(b, shape[:split]), unravel(m, shape[split:-1])

    def left(k: Expr) -> tuple[Index, Mask]:
        return (*batch, *row, k), code.mask_of([k])

    tile = _dot(code, op, nest, depth, left, lambda k: (*batch, n, k), precision)
    finish(spine, tile, (*batch, *row, n), [m, n])
    return nest


def emit_conv(spine: Spine, precision: str) -> Nest:
    code, (op,) = spine.code, spine.anchors
    filters, *window, channels = op["weight"].shape
    groups, taps = op["groups"], math.prod(window)
    if groups > 1 and channels <= _NARROW_GROUP:
        return emit_window(spine, precision)
    *pixels, _ = code.shape(op.result)
    nest = _dot_nest(code, op, (groups, product(code.facts.shape(op.result)[:-1]), filters // groups, taps * channels))
    g, m, n = _place_tile(code, groups, product(pixels), filters // groups, nest.can_split)
    pixel = _pixel(code, m, pixels, taps)

    def left(k: Expr) -> tuple[Index, Mask]:
        tap, c = _split_depth(code, k, taps, channels)
        position, inside = code.window_position(op, pixel, unravel(tap, window))
        return (*position, g * channels + c), inside | code.mask_of([tap, c])

    def right(k: Expr) -> Index:
        return (g * (filters // groups) + n, *unravel(k, [*window, channels]))

    tile = _dot(code, op, nest, taps * channels, left, right, precision)
    finish(spine, tile, (*pixel, g * (filters // groups) + n), [m, n])
    return nest


def emit_window(spine: Spine, precision: str) -> Nest:
    """Pooling, and convolutions with narrow groups: a direct loop over the taps, with channels across the tile."""
    code, (op,) = spine.code, spine.anchors
    is_conv, is_max = op.definition is prim.conv, op.arguments.get("combine") == "max"
    *window, channels = op["weight"].shape[1:] if is_conv else (*op["window"], 1)
    *pixels, filters = code.shape(op.result)
    _, m, n = _place_tile(code, 1, product(pixels), filters)
    pixel = _pixel(code, m, pixels, math.prod(window))
    dtype, identity, steps = op.result.dtype, -math.inf if is_max else 0.0, math.prod(window) * channels
    code.line(f"acc = tl.full({_BLOCK}, {code.scalar(identity, dtype)}, {type_text(in_registers(dtype))})")
    with code.block(f"for step in {'tl.static_range' if steps <= _UNROLLED_TAPS else 'range'}({steps}):"):
        *tap, c = unravel(code.variable("step", steps), [*window, channels])
        position, inside = code.window_position(op, pixel, tap)
        channel = n // (filters // op["groups"]) * channels + c if is_conv else n
        x = code.filled(op["x"], (*position, channel), inside, identity)
        if is_conv:
            weight = code.at(op["weight"], (n, *tap, c))
            code.line(f"acc = tl.fma(tl.broadcast_to({x}, {_BLOCK}), tl.broadcast_to({weight}, {_BLOCK}), acc)")
        else:
            code.line(f"acc = {pointwise_text(prim.maximum if is_max else prim.add, ['acc', x], dtype)}")
    finish(spine, "acc", (*pixel, n), [m, n])
    *pixels, filters = code.facts.shape(op.result)
    extents = product(pixels), filters
    return Nest(Template.WINDOW, extents, tiles.window_candidates(code.target, *map(code.facts.typical, extents)))


def _place_tile(
    code: Elements, batches: Size, rows: Size, columns: Size, is_split: bool = False
) -> tuple[Size, Expr, Expr]:
    """Neighbouring programs share their rows, which are then read from the cache."""
    code.line(f"across = ({code.text(columns)} + BLOCK_N - 1) // BLOCK_N")
    code.line(f"tile = tl.program_id(0){' // parts' * is_split}")
    code.line("band = tile // across")
    batch: Size = 0
    if batches != 1:
        code.line(f"down = ({code.text(rows)} + BLOCK_M - 1) // BLOCK_M")
        code.line("b = band // down")
        batch = code.variable("b", batches)
    band = "band" if batches == 1 else "band % down"
    m = code.lanes("m", f"{band} * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]", rows)
    n = code.lanes("n", "tile % across * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]", columns)
    return batch, m, n


def _pixel(code: Elements, m: Expr, shape: Sequence[Size], taps: int) -> Index:
    pixel = unravel(m, shape)
    for position in pixel if taps > 1 else ():  # computed ahead of the loop; a single tap may not need them
        code.text(position)
    return pixel


def _split_depth(code: Elements, k: Expr, taps: int, channels: int) -> tuple[Size, Size]:
    if taps == 1:
        return 0, k
    with code.block(f"if {channels} % BLOCK_K == 0:  # a step stays within one tap"):
        code.line(f"tap = start // {channels}")
        code.line(f"c = start % {channels} + tl.arange(0, BLOCK_K)[None, :]")
    with code.block("else:"):
        code.line(f"tap = {k} // {channels}")
        code.line(f"c = {k} % {channels}")
    code.line(f"tap_ok = tap < {taps}")
    return code.variable("tap", taps, ["tap_ok"]), code.variable("c", channels)


def _dot(
    code: Elements,
    op: Op,
    nest: Nest,
    depth: Size,
    left: Callable[[Expr], tuple[Index, Mask]],
    right: Callable[[Expr], Index],
    precision: str,
) -> str:
    x, y = op.operands[0], op.operands[-1]
    dtype = op.result.dtype
    shrink = headroom(dtype, precision)
    code.line(f"acc = tl.zeros({_BLOCK}, {type_text(in_registers(dtype))})")
    first, end = "0", code.text(depth)
    if nest.can_split:
        code.line(f"share = ({end} + parts * BLOCK_K - 1) // (parts * BLOCK_K) * BLOCK_K")
        code.line("first = tl.program_id(0) % parts * share")
        first, end = "first", f"tl.minimum(first + share, {end})"
    with code.block(f"for start in range({first}, {end}, BLOCK_K):"):
        ka = code.lanes("ka", "start + tl.arange(0, BLOCK_K)[None, :]", depth)
        a = f"tl.broadcast_to({code.filled(x, *left(ka))}, [BLOCK_M, BLOCK_K])"
        kb = code.lanes("kb", "start + tl.arange(0, BLOCK_K)[:, None]", depth)
        b = f"tl.broadcast_to({code.filled(y, right(kb), code.mask_of([kb]))}, [BLOCK_K, BLOCK_N])"
        a, b = code.let(a), code.let(b)
        if not _uses_tensor_cores(op):
            code.line(f"acc += {cast_text(f'tl.sum({a}[:, :, None] * {b}[None, :, :], 1)', dtype)}")
        else:
            code.rescale(a, shrink)
            code.rescale(b, shrink)
            code.line(f"acc = {dot_text(a, b, 'acc', dtype, precision)}")
    code.rescale("acc", 1 / shrink**2)
    if nest.can_split:
        _join_parts(code)
    return "acc"


def headroom(dtype: DType, precision: str) -> float:
    """A factor for the operands of a dot. "tf32x3" rounds them, which would make the largest floats infinite."""
    return 0.5 if dtype is DType.f32 and precision == "fp32" else 1


def dot_text(a: str, b: str, start: str, dtype: DType, precision: str) -> str:
    if dtype is DType.f16 or precision == "fp16":
        return f"tl.dot({a}.to(tl.float16), {b}.to(tl.float16), {start})"
    return f'tl.dot({a}, {b}, {start}, input_precision="{"tf32" if precision == "tf32" else "tf32x3"}")'


def _join_parts(code: Elements) -> None:
    """The last part of a tile to finish adds them all up, in their order, and alone goes on to the epilogue."""
    with code.block("if parts > 1:"):
        code.line("slot = tl.arange(0, BLOCK_M)[:, None] * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]")
        code.line("tl.store(partials + tl.program_id(0) * (BLOCK_M * BLOCK_N) + slot, acc)")
        code.line("tl.debug_barrier()")
        with code.block('if tl.atomic_add(arrivals + tile, 1, sem="acq_rel") != parts - 1:'):
            code.line("return")
        code.line("tl.store(arrivals + tile, 0)")
        code.line(f"acc = tl.zeros({_BLOCK}, tl.float32)")
        with code.block("for part in range(tile * parts, tile * parts + parts):"):
            code.line('acc += tl.load(partials + part * (BLOCK_M * BLOCK_N) + slot, cache_modifier=".cg")')


def _uses_tensor_cores(op: Op) -> bool:
    return op.result.dtype in (DType.f16, DType.f32)


def _dot_nest(code: Elements, op: Op, extents: tuple[Size, ...]) -> Nest:
    batch, rows, columns, depth = map(code.facts.typical, extents)
    candidates = tiles.dot_candidates(
        code.target, batch, rows, columns, depth, on_tensor_cores := _uses_tensor_cores(op)
    )
    can_split = on_tensor_cores and tiles.is_worth_splitting(code.target, batch, rows, columns, depth)
    return Nest(Template.DOT, extents, candidates, on_tensor_cores=on_tensor_cores, can_split=can_split)


def finish(spine: Spine, tile: str, index: Index, lanes: Sequence[Expr], block: str = _BLOCK) -> None:
    result = spine.anchors[0].result
    spine.tiles[result] = spine.code.let(cast_text(tile, DType.f16)) if result.dtype is DType.f16 else tile, index
    spine.store(spine.code.region.outputs, lanes, block)
