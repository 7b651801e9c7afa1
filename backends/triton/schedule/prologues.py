"""Moves a kernel into the product that alone reads it, so that what it computes never reaches memory."""

import math

from ....ir import prim
from ....ir.builtin import FUSION
from ....ir.core import Op, Value
from ....ir.program import Program
from ....ir.sizes import product
from ....ir.types import HALVES, DType
from ....passes.manager import register_pass
from ..options import DEFAULTS, Options
from ..target import H100, Target
from . import tile_model
from .costs import fastest_unit, itemsize_of, streaming_seconds
from .fusion import join_kernels
from .grouping import anchors_of
from .products import is_by_matrix, is_narrow, product_extents, product_work, taps_of
from .sizing import SizeFacts

# Each program of a gate reads all of its first matrix, which must take less time than a launch.
_LARGEST_GATE, _MOST_GATE_ROWS = 1 << 16, 64
_MOST_TERMS, MOST_TAPS = 16, 25
_WINDOW_TILE = 512  # the fewest elements that a program of a convolution on its own takes


@register_pass("fuse-prologues")
def fuse_prologues(program: Program) -> None:
    """After `fuse`, move depthwise convolutions and squeeze-and-excitation gates into the products that read them."""
    fuse_prologues_for(program, H100, DEFAULTS)


def fuse_prologues_for(program: Program, target: Target, options: Options) -> None:
    facts = SizeFacts(program, options.batches)
    depthwise, gates = options.uses("depthwise-fusion"), options.uses("gate-fusion")
    for kernel in [op for op in program.body.walk() if op.definition is FUSION]:
        anchors = anchors_of(kernel.regions[0])
        if len(anchors) != 1 or not is_by_matrix(anchors[0]) or anchors[0].result.dtype not in (DType.f32, *HALVES):
            continue
        (reader,) = anchors
        source = _private_source(kernel, reader)
        if source is None:
            continue
        if depthwise and _is_depthwise(source):
            if _gains(source, reader, facts, target, fastest_unit(reader.result.dtype, options)):
                join_kernels(source, kernel)
        elif gates and _is_squeeze(source, reader, facts):
            pool = _private_source(source, *anchors_of(source.regions[0]))
            if pool is not None and _is_short_sum(pool, facts):
                join_kernels(pool, source)
            join_kernels(source, kernel)
        elif gates and _applies_gate(source) and facts.typical(reader.result.shape[-1]) <= tile_model.MOST_COLUMNS:
            join_kernels(source, kernel)


def _private_source(kernel: Op, reader: Op) -> Op | None:
    """The kernel whose one result is the reader's left side and nothing else, with the channels of its anchor."""
    left, (region,) = reader["x"], kernel.regions
    if left.op is not None or list(left.users) != [reader] or left is reader.operands[-1]:
        return None
    stored: Value = kernel["inputs"][region.arguments.index(left)]
    source = stored.made_by(FUSION)
    if source is None or source.block is not kernel.block or len(source.results) > 1 or len(stored.users) > 1:
        return None
    return source if source["batch"] is None and _keeps_channels(source) else None


def _keeps_channels(kernel: Op) -> bool:
    (region,) = kernel.regions
    following = {anchor.result for anchor in anchors_of(region)}
    for op in region:
        read = following.intersection(op.operands)
        if read and op.results:
            if op.definition is prim.transpose or any(x.shape[-1:] != op.result.shape[-1:] for x in read):
                return False
            following.add(op.result)
    return True


def _only_anchor(kernel: Op) -> Op | None:
    anchors = anchors_of(kernel.regions[0])
    return anchors[0] if len(anchors) == 1 else None


def _is_depthwise(kernel: Op) -> bool:
    anchor = _only_anchor(kernel)
    return anchor is not None and is_narrow(anchor) and taps_of(anchor) <= MOST_TAPS


def _gains(depthwise: Op, reader: Op, facts: SizeFacts, target: Target, unit: str) -> bool:
    """Whether one tile can span the reader's columns, so that nothing is computed twice, and the cost model agrees."""
    (anchor,) = anchors_of(depthwise.regions[0])
    alone, joined = product_work(reader, unit, facts), product_work(reader, unit, facts, anchor)
    speedups = []
    for extents in facts.cases(product_extents(reader, facts)):
        _, rows, columns, depth = extents
        if columns > tile_model.MOST_COLUMNS:
            return False
        elements = rows * depth
        nbytes = elements * (joined.footprint + 1) * itemsize_of(unit)
        filtering = streaming_seconds(target, 2 * joined.taps * elements, nbytes, elements // _WINDOW_TILE)
        apart = filtering + tile_model.best_seconds(target, alone, extents)
        speedups.append(apart / tile_model.best_seconds(target, joined, extents))
    return math.prod(speedups) > 1


def _is_squeeze(kernel: Op, reader: Op, facts: SizeFacts) -> bool:
    """Whether it narrows a few rows, which the reader widens again."""
    anchor = _only_anchor(kernel)
    if anchor is None or not is_by_matrix(anchor) or anchor.result.dtype is not reader.result.dtype:
        return False
    weight, rows = anchor.operands[-1], product(anchor.result.shape[:-1])
    is_small = weight.type.is_static and facts.typical(weight.numel) <= _LARGEST_GATE
    if not is_small or facts.typical(rows) > _MOST_GATE_ROWS:
        return False
    narrow, wide = facts.typical(weight.shape[0]), facts.typical(weight.shape[-1])
    return narrow < wide and wide == reader.result.shape[-1]


def _is_short_sum(kernel: Op, facts: SizeFacts) -> bool:
    anchor = _only_anchor(kernel)
    if anchor is None or anchor.definition is not prim.reduce_sum or anchor.result.dtype not in (DType.f32, *HALVES):
        return False
    terms = product(anchor["x"].shape[axis] for axis in anchor["axes"])
    return kernel.result.numel == anchor.result.numel and isinstance(terms, int) and 0 < terms <= _MOST_TERMS


def _applies_gate(kernel: Op) -> bool:
    """Whether all that it does is to multiply a tensor by a smaller one."""
    (region,) = kernel.regions
    scaling = region.outputs[0].made_by(prim.mul)
    if scaling is None or anchors_of(region) or len(region.arguments) != 2:
        return False
    is_whole = [x.shape == scaling.result.shape for x in scaling.operands]
    return sorted(is_whole) == [False, True] and scaling.operands[is_whole.index(True)].op is None
