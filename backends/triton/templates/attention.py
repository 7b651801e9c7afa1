"""The template for attention: each program takes some queries through all keys, with a running softmax."""

import math

from ....ir.sizes import product
from ....ir.types import DType
from ...runtime.kernel import Template, next_power_of_two
from ..schedule import tiles
from .arithmetic import number_text
from .contractions import dot_text, finish, headroom
from .elements import broadcast_index
from .nest import Nest
from .spine import Spine
from .writer import unravel

_SCORES = "[BLOCK_M, BLOCK_N]"


def emit_attention(spine: Spine, precision: str) -> Nest:
    code, (op,) = spine.code, spine.anchors
    q, k, v, dtype = op["q"], op["k"], op["v"], op.result.dtype
    *batches, queries, depth = code.shape(q)
    keys, width = code.shape(k)[-2], v.shape[-2]
    block_d, block_v = (max(next_power_of_two(int(str(size))), tiles.SMALLEST_DOT) for size in (depth, width))
    code.line(f"down = ({code.text(queries)} + BLOCK_M - 1) // BLOCK_M")
    code.line("b = tl.program_id(0) // down")
    batch = unravel(code.variable("b", product(batches)), batches)
    m = code.lanes("m", "tl.program_id(0) % down * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]", queries)
    dq = code.lanes("dq", f"tl.arange(0, {block_d})[None, :]", depth)
    dk = code.lanes("dk", f"tl.arange(0, {block_d})[:, None]", depth)
    dv = code.lanes("dv", f"tl.arange(0, {block_v})[None, :]", width)
    code.line(f"query = tl.broadcast_to({code.filled(q, (*batch, m, dq), code.mask_of([dq]))}, [BLOCK_M, {block_d}])")
    shrink = headroom(dtype, precision)
    code.rescale("query", shrink)
    code.line('peak = tl.full([BLOCK_M, 1], float("-inf"), tl.float32)')
    code.line("total = tl.zeros([BLOCK_M, 1], tl.float32)")
    code.line(f"acc = tl.zeros([BLOCK_M, {block_v}], tl.float32)")
    with code.block(f"for start in range(0, {code.text(keys)}, BLOCK_N):"):
        n = code.lanes("n", "start + tl.arange(0, BLOCK_N)[None, :]", keys)
        key = code.let(f"tl.broadcast_to({code.filled(k, (*batch, n, dk), code.mask_of([dk]))}, [{block_d}, BLOCK_N])")
        code.rescale(key, shrink)
        code.line(f"score = {dot_text('query', key, 'None', dtype, precision)} * {op['scale']!r}")
        code.rescale("score", 1 / shrink**2)
        for bias in op["biases"]:
            code.line(f"score += {code.at(bias, broadcast_index((*batch, m, n), bias))}")
        if (keep := op["keep"]) is not None:
            kept = code.at(keep, broadcast_index((*batch, m, n), keep))
            code.line(f"score = tl.where({kept}, score, {code.scalar(op['fill'], DType.f32)})")
        code.line(f"score = tl.broadcast_to(tl.where(n_ok, score, {number_text(-math.inf)}), {_SCORES})")
        code.line("higher = tl.maximum(peak, tl.max(score, 1, keep_dims=True))")
        code.line('shift = tl.where(higher == float("-inf"), 0.0, higher)  # every key so far may be masked')
        code.line("weights = tl.exp(score - shift)")
        code.line("fade = tl.exp(peak - shift)")
        code.line("total = total * fade + tl.sum(weights, 1, keep_dims=True)")
        code.line("peak = higher")
        row = code.lanes("row", "start + tl.arange(0, BLOCK_N)[:, None]", keys)
        value = code.let(
            f"tl.broadcast_to({code.filled(v, (*batch, dv, row), code.mask_of([row]))}, [BLOCK_N, {block_v}])"
        )
        code.rescale(value, shrink)
        code.line(f"acc = {dot_text('weights', value, 'acc * fade', dtype, precision)}")
    code.line(f"acc = tl.where({code.text(keys)} > 0, acc / total, 0.0)")
    code.rescale("acc", 1 / shrink)
    finish(spine, "acc", (*batch, m, dv), [m, dv], f"[BLOCK_M, {block_v}]")
    *batches, queries, _ = code.facts.shape(q)
    extents = product(batches), queries, code.facts.shape(k)[-2]
    candidates = tiles.attention_candidates(code.target, *map(code.facts.typical, extents))
    return Nest(Template.ATTENTION, extents, candidates, on_tensor_cores=True)
