"""The template for pooling and for convolutions with narrow groups: a loop over the taps, with channels across."""

import math
from collections.abc import Sequence

from ....ir import prim
from ....ir.core import Op
from ....ir.sizes import Size, product
from ...runtime.kernel import Axis, Tiles, Work, fitted_block
from ..schedule.tile_rules import least_padded
from ..target import Target
from .arithmetic import in_registers, pointwise_text, type_text
from .emitter import Emitter
from .epilogue import finish
from .template import Launch, template
from .tiling import BLOCK, OutputTile
from .writer import Index, unravel

_AXES = Axis("BLOCK_M"), Axis("BLOCK_N", most=4096)
_ALSO_TIMED = Tiles((32, 64), 8), Tiles((32, 32)), Tiles((8, 128))
_UNROLLED_TAPS = 9
_WINDOW = """
    {place_tile}
    {combine_taps}
    {epilogue}
"""
_TAPS = """
    {acc} = tl.full({block}, {identity}, {dtype})
    for step in {range}({steps}):
        {acc} = {with_tap}
"""


@template(prim.pool)
def window(code: Emitter, anchors: Sequence[Op]) -> Launch:
    (op,) = anchors
    *pixels, channels = code.shape(op.result)
    taps, depth = _window_of(op)
    tile = OutputTile(code, 1, product(pixels), channels)
    pixel = unravel(tile.m, pixels)
    index = (*pixel, tile.n)
    code.write(
        _WINDOW,
        place_tile=lambda: tile.place(hoisted=pixel if math.prod(taps) > 1 else ()),
        combine_taps=lambda: combine_taps(code, op, index, "acc", BLOCK),
        epilogue=lambda: finish(code, op, "acc", index, [tile.m, tile.n], BLOCK),
    )
    *pixels, channels = code.facts.shape(op.result)
    extents = product(pixels), channels
    flops = math.prod(taps) * depth * (2 if op.definition is prim.conv else 1)
    candidates = _candidates(code.target, *map(code.facts.typical, extents))
    return Launch(_AXES, extents, candidates, _ALSO_TIMED, Work(flops=flops))


def combine_taps(code: Emitter, op: Op, index: Index, acc: str, block: str, unrolled: int = _UNROLLED_TAPS) -> None:
    """Compute the op at `index`, into a tile with the name `acc` and the shape `block`."""
    pixel, n = index[:-1], index[-1]
    taps, depth = _window_of(op)
    steps, dtype = math.prod(taps) * depth, op.result.dtype
    *tap, c = unravel(code.variable("step", steps), [*taps, depth])
    is_max = op.arguments.get("combine") == "max"
    identity = -math.inf if is_max else 0.0

    def load(channel: Size) -> str:
        position, inside = code.window_position(op, pixel, tap)
        return code.filled(op["x"], (*position, channel), inside, identity)

    def pooled() -> str:
        return pointwise_text(prim.maximum if is_max else prim.add, [acc, load(n)], dtype)

    def weighted() -> str:
        group = n // (op.result.shape[-1] // op["groups"])
        x = load(group * depth + c)
        weight = code.at(op["weight"], (n, *tap, c))
        return f"tl.fma(tl.broadcast_to({x}, {block}), tl.broadcast_to({weight}, {block}), {acc})"

    code.write(
        _TAPS,
        acc=acc,
        block=block,
        identity=code.scalar(identity, dtype),
        dtype=type_text(in_registers(dtype)),
        range="tl.static_range" if steps <= unrolled else "range",
        steps=steps,
        with_tap=weighted if op.definition is prim.conv else pooled,
    )


def _window_of(op: Op) -> tuple[list[int], int]:
    """The size of the window, and how many channels of each tap one result takes."""
    *taps, depth = op["weight"].shape[1:] if op.definition is prim.conv else (*op["window"], 1)
    return taps, depth


def _candidates(target: Target, pixels: int, channels: int) -> tuple[Tiles, ...]:
    block_n = least_padded(channels, (64, 32, 16, 8, 4))
    # At least four for each thread, which it loads at once.
    elements = fitted_block(pixels * channels // target.multiprocessors, 512, 1024)
    return tuple(Tiles((max((elements >> shift) // block_n, 1), block_n)) for shift in range(4))
