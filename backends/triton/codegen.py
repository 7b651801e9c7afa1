"""Generates one kernel from each fused region of a program."""

import hashlib
from collections.abc import Container, Hashable, Iterable, Sequence

from ...ir.builtin import FUSION, PARAMETER
from ...ir.bulk import in_bulk
from ...ir.core import Block, Op, arguments_key
from ...ir.errors import printable
from ...ir.opdef import Family
from ...ir.program import Program
from ...ir.types import DType
from ..runtime.kernel import Kernel, block_names
from .options import Options
from .schedule.buffers import launches
from .schedule.grouping import anchors_of
from .schedule.sizing import SizeFacts
from .target import Target
from .templates.batches import batched
from .templates.emitter import Emitter
from .templates.template import KernelCall, Launch, templates

_PLAIN_DIGITS, _DIGITS = 10, 8  # of the digest in a name


@in_bulk()
def generate(program: Program, options: Options, target: Target, rounded: Container[str] = ()) -> dict[Op, KernelCall]:
    """`rounded` names the weights that are already rounded to TF32."""
    facts = SizeFacts(program, options.batches)
    calls: dict[Op, KernelCall] = {}
    known: dict[Hashable, KernelCall] = {}
    for op in program.body.walk():
        if op.definition is not FUSION:
            continue
        (region,) = op.regions
        is_rounded = tuple(bool(x.op and x.made_by(PARAMETER) and x.op["name"] in rounded) for x in op["inputs"])
        key = _structure(region), is_rounded
        rounded_arguments = {argument for argument, holds in zip(region.arguments, is_rounded) if holds}
        calls[op] = known.get(key) or _generate(Emitter(region, facts, target, options, rounded_arguments))
        if not calls[op].faults:  # their messages name the place in the model
            known[key] = calls[op]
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


def _generate(code: Emitter) -> KernelCall:
    region = code.region
    anchors = anchors_of(region)
    title = "_".join(dict.fromkeys(_step_names(code, anchors) or _step_names(code, region)[-2:])) or "cast"
    if anchors and anchors[-1].definition.family is Family.CONTRACTION:
        del anchors[:-1]  # the others are its prologue
    launch = templates()[anchors[0].definition if anchors else None](code, anchors)

    pointers = {f"in{at}": value.dtype for at, value in enumerate(region.arguments)}
    pointers |= {f"out{at}": value.dtype for at, value in enumerate(region.outputs)}
    pointers |= {"faults": DType.i32} if code.faults else {}
    pointers |= {scratch.name: scratch.dtype for scratch in launch.scratch}
    integers = [*map(str, code.size_arguments.values()), *(["parts"] if launch.split_programs else [])]
    constants = [f"{name}: tl.constexpr" for name in block_names(launch.axes)]
    head = f"({', '.join([*pointers, *integers, *constants])}):\n" + _indented(_comments(code))
    name = f"{title}_{_digest(code, head, list(pointers.values()), launch)}"
    kernel = Kernel(
        name,
        f"@triton.jit\ndef {name}{head}{_indented(code.lines)}",
        launch.axes,
        tuple(pointers.values()),
        len(integers),
        launch.candidates,
        reads=len(region.arguments),
        rereads=len(launch.scratch),
        accumulates=launch.accumulates,
        split_programs=launch.split_programs,
        scratch=launch.scratch,
        also_timed=launch.also_timed,
        work=launch.work,
    )
    return KernelCall(kernel, tuple(code.size_arguments), launch.extents, tuple(code.faults), launch.batch_width)


def _step_names(code: Emitter, ops: Iterable[Op]) -> list[str]:
    """At a half precision there are casts everywhere, and they say nothing."""
    names = [op.name.removeprefix("prim.") for op in ops if op.results]
    return [name for name in names if name != "cast" or code.options.half is None]


def _comments(code: Emitter) -> list[str]:
    """The primitives that it computes, and the type of each tensor."""
    steps = " ".join(_step_names(code, code.region)) or "cast"
    if code.options.is_plain:
        return [f"# {steps}"]
    inputs = [f"# in{at}: {value.type}" for at, value in enumerate(code.region.arguments)]
    outputs = [f"# out{at}: {value.type}" for at, value in enumerate(code.region.outputs)]
    return [f"# {steps}", *map(printable, inputs + outputs)]


def _digest(code: Emitter, head: str, dtypes: Sequence[DType], launch: Launch) -> str:
    """A user's edited kernel replaces the one of its name, so the name must tell kernels apart, and stay the same."""
    if not code.options.is_plain:
        return hashlib.sha256((head + _indented(code.lines)).encode()).hexdigest()[:_DIGITS]
    lines = (line for at, line in enumerate(code.lines) if at not in code.refinements)
    named = head + _indented(lines), dtypes, launch.candidates
    return hashlib.sha256(repr(named).encode()).hexdigest()[:_PLAIN_DIGITS]


def _indented(lines: Iterable[str]) -> str:
    return "".join(f"    {line}\n" for line in lines)
