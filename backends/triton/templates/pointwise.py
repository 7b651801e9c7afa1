"""The templates for kernels with no anchor, and for scatters. Each program takes one stretch of the elements."""

from collections.abc import Sequence

import attrs

from ....ir import prim
from ....ir.core import Op, Value
from ....ir.sizes import product
from ...runtime.kernel import Axis, Tiles, fitted_block
from .emitter import Emitter
from .template import Launch, template
from .writer import ravel, unravel

_EACH_ELEMENT = """
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    i_ok = i < {count}
    {body}
"""
_SMALLEST_BLOCK, _LARGEST_BLOCK = 128, 1024


@template(None)
def pointwise(code: Emitter, anchors: Sequence[Op]) -> Launch:
    outputs = code.region.outputs
    shape = code.shape(outputs[0])
    i = code.counter("i", product(shape))
    index = unravel(i, shape)

    def store_outputs() -> None:
        tiles = [code.at(output, index) for output in outputs]
        for output, tile in zip(outputs, tiles):
            code.store(output, index, tile, [i], "[BLOCK]")

    code.write(_EACH_ELEMENT, count=product(shape), body=store_outputs)
    return attrs.evolve(_launch(code, outputs[0]), batch_width=1)


@template(prim.scatter_sum, prim.scatter_max)
def scatter(code: Emitter, anchors: Sequence[Op]) -> Launch:
    (op,) = anchors
    shape = code.shape(op["updates"])
    i = code.counter("i", product(shape))
    index = unravel(i, shape)
    combine = "add" if op.definition is prim.scatter_sum else "max"

    def update() -> None:
        target = code.indexed(op, index, op.result)
        tile = code.at(op["updates"], index)
        address = f"out0 + ({code.text(ravel(target, code.shape(op.result)))} + tl.zeros([BLOCK], tl.int32))"
        mask = code.mask_text(code.mask_of([i, *target]))
        code.line(f'tl.atomic_{combine}({address}, tl.broadcast_to({tile}, [BLOCK]), mask={mask}, sem="relaxed")')

    code.write(_EACH_ELEMENT, count=product(shape), body=update)
    return attrs.evolve(_launch(code, op["updates"]), accumulates=True)


def _launch(code: Emitter, value: Value) -> Launch:
    count = product(code.facts.shape(value))
    largest = fitted_block(code.facts.typical(count) // code.target.multiprocessors, _SMALLEST_BLOCK, _LARGEST_BLOCK)
    blocks = [largest >> shift for shift in range(4)]
    candidates = tuple(Tiles((block,)) for block in blocks if block >= _SMALLEST_BLOCK)
    return Launch((Axis("BLOCK"),), (count,), candidates, also_timed=(Tiles((512,)), Tiles((4096,), 8)))
