"""Generates one kernel from each fused region of a program."""

import hashlib
from collections.abc import Hashable

import attrs

from ...ir import prim
from ...ir.builtin import FUSION
from ...ir.bulk import in_bulk
from ...ir.core import Block, Op, Value, arguments_key
from ...ir.errors import IrtoolError
from ...ir.opdef import Family
from ...ir.program import Program
from ...ir.sizes import Expr, product
from ...ir.types import DType
from ..runtime.kernel import Kernel, Template
from .schedule import tiles
from .schedule.buffers import launches
from .schedule.sizing import SizeFacts
from .target import Target
from .templates.attention import emit_attention
from .templates.batches import batched
from .templates.contractions import PRECISIONS, emit_conv, emit_matmul, emit_window
from .templates.elements import Elements
from .templates.nest import KernelCall, Nest
from .templates.rows import emit_rows
from .templates.selection import emit_selection
from .templates.spine import Spine
from .templates.writer import Index, ravel, unravel

_CONTRACTIONS = {prim.matmul: emit_matmul, prim.conv: emit_conv, prim.pool: emit_window, prim.attention: emit_attention}


@in_bulk()
def generate(program: Program, precision: str, target: Target) -> dict[Op, KernelCall]:
    if precision not in PRECISIONS:
        raise IrtoolError(f"the precision must be one of {', '.join(PRECISIONS)}, not '{precision}'")
    facts = SizeFacts(program)
    calls: dict[Op, KernelCall] = {}
    known: dict[Hashable, KernelCall] = {}
    for op in (op for op in program.body.walk() if op.definition is FUSION):
        calls[op] = call = known.get(key := _structure(op.regions[0])) or _generate(op, facts, precision, target)
        if not call.faults:  # their messages name the place in the model
            known[key] = call
    for ops in launches(program.body):
        if ops[0].definition is FUSION and ops[0]["batch"] is not None:
            calls |= batched({op: calls[op] for op in ops})
    return calls


def _structure(region: Block) -> Hashable:
    """Equal for regions that make the same kernel, as the layers of a network do."""
    values = [*region.arguments, *(result for op in region for result in op.results)]
    places = {value: (place,) for place, value in enumerate(values)}
    steps = tuple((op.definition, arguments_key(op.arguments, places.__getitem__)) for op in region)
    return tuple(value.type for value in values), steps


def _generate(fusion: Op, facts: SizeFacts, precision: str, target: Target) -> KernelCall:
    (region,) = fusion.regions
    code = Elements(region, facts, target)
    spine = Spine(code)
    if not spine.anchors:
        nest = _emit_pointwise(code)
    elif spine.anchors[0].definition.family is Family.SCATTER:
        nest = _emit_scatter(code, spine.anchors[0])
    elif spine.anchors[0].definition.family is Family.SELECTION:
        nest = emit_selection(code, spine.anchors[0])
    elif spine.anchors[0].definition in _CONTRACTIONS:
        nest = _CONTRACTIONS[spine.anchors[0].definition](spine, precision)
    else:
        nest = emit_rows(spine)
    pointers = {f"in{at}": value.dtype for at, value in enumerate(region.arguments)}
    pointers |= {f"out{at}": value.dtype for at, value in enumerate(region.outputs)}
    pointers |= {"faults": DType.i32} if code.faults else {}
    pointers |= {"partials": DType.f32, "arrivals": DType.i32} if nest.can_split else {}
    integers = [*map(str, code.size_arguments.values()), *["parts"] * nest.can_split]
    parameters = [*pointers, *integers]
    parameters += [f"{name}: tl.constexpr" for name in nest.template.block_names]
    steps = [op.name.removeprefix("prim.") for op in region if op.results]
    head = f"({', '.join(parameters)}):\n    # {' '.join(steps)}\n"
    text = head + "".join(f"    {line}\n" for line in code.lines)
    named = head + "".join(f"    {line}\n" for at, line in enumerate(code.lines) if at not in code.rescalings)
    digest = hashlib.sha256(repr((named, list(pointers.values()), nest.candidates)).encode()).hexdigest()[:10]
    name = f"{_title(spine)}_{digest}"
    kernel = Kernel(
        name,
        f"@triton.jit\ndef {name}{text}",
        nest.template,
        tuple(pointers.values()),
        len(integers),
        nest.candidates,
        reads=len(region.arguments),
        rereads=2 if nest.can_split else 0,
        whole_rows=nest.whole_rows,
        on_tensor_cores=nest.on_tensor_cores,
        accumulates=nest.accumulates,
        split_programs=2 * target.multiprocessors if nest.can_split else 0,
    )
    return KernelCall(kernel, tuple(code.size_arguments), nest.extents, tuple(code.faults))


def _each_element(code: Elements, value: Value) -> tuple[Expr, Index, Nest]:
    shape, elements = code.shape(value), product(code.facts.shape(value))
    i = code.lanes("i", "tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)", product(shape))
    return (
        i,
        unravel(i, shape),
        Nest(Template.POINTWISE, (elements,), tiles.pointwise_candidates(code.target, code.facts.typical(elements))),
    )


def _emit_pointwise(code: Elements) -> Nest:
    i, index, nest = _each_element(code, code.region.outputs[0])
    for output, tile in [(output, code.at(output, index)) for output in code.region.outputs]:
        code.store(output, index, tile, [i], "[BLOCK]")
    return nest


def _emit_scatter(code: Elements, op: Op) -> Nest:
    i, index, nest = _each_element(code, op["updates"])
    target, tile = code.indexed(op, index, op.result), code.at(op["updates"], index)
    address = f"out0 + ({code.text(ravel(target, code.shape(op.result)))} + tl.zeros([BLOCK], tl.int32))"
    mask, combine = code.mask_text(code.mask_of([i, *target])), "add" if op.definition is prim.scatter_sum else "max"
    code.line(f'tl.atomic_{combine}({address}, tl.broadcast_to({tile}, [BLOCK]), mask={mask}, sem="relaxed")')
    return attrs.evolve(nest, accumulates=True)


def _title(spine: Spine) -> str:
    ops = spine.anchors or [op for op in spine.code.region if op.definition.family is not Family.BUILTIN][-2:]
    return "_".join(dict.fromkeys(op.name.removeprefix("prim.") for op in ops))
