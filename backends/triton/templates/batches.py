"""Joins independent kernels into one launch, in which each program first finds out whose work it does."""

import hashlib
import re
from collections.abc import Mapping

import attrs

from ....ir.core import Op
from ....ir.types import DType
from ...runtime.kernel import POINTER_ALIGNMENT, Axis, Kernel, Tiles
from .arithmetic import type_text
from .template import KernelCall

_AXES = (Axis("ELEMENTS", most=1 << 14),)
_CANDIDATES = (Tiles((2048,), 8), Tiles((1024,), 8), Tiles((512,), 16))
_MOST_PARAMETERS = 256  # a launch has room for 4096 bytes of them


def batched(calls: Mapping[Op, KernelCall]) -> dict[Op, KernelCall]:
    """The calls as members of one batch, or as they are if they cannot share a launch or gain nothing by it."""
    is_independent = not any(operand.op in calls for op in calls for operand in op.operands)
    is_worthwhile = len(calls) > 1 or any(len(call.kernel.pointers) > _MOST_PARAMETERS for call in calls.values())
    if not (is_independent and is_worthwhile and all(map(_can_join, calls.values()))):
        return dict(calls)
    kinds: dict[str, list[Op]] = {}
    for op, call in calls.items():
        kinds.setdefault(call.kernel.name, []).append(op)
    lines, members, offsets, offset = ["rest = tl.program_id(0)"], [], {}, 0
    for ops in kinds.values():
        call = calls[ops[0]]
        rows, width = _rows(call)
        lines += _branch(call.kernel, len(ops), rows, width, offset)
        members.append((len(ops), rows, width))
        for op in ops:
            offsets[op], offset = offset, offset + len(call.kernel.pointers)
    text = "(table, ELEMENTS: tl.constexpr):\n" + "".join(f"    {line}\n" for line in lines)
    name = f"batch_{hashlib.sha256(text.encode()).hexdigest()[:10]}"
    source = f"@triton.jit\ndef {name}{text}"
    reads = 1 + sum(call.kernel.reads for call in calls.values())
    kernel = Kernel(name, source, _AXES, (DType.i64,), 0, _CANDIDATES, reads, members=tuple(members))
    *_, last = calls
    return {
        op: attrs.evolve(call, kernel=kernel, table_offset=offsets[op], is_launched=op is last)
        for op, call in calls.items()
    }


def _can_join(call: KernelCall) -> bool:
    is_static = not call.sizes and all(isinstance(extent, int) for extent in call.extents)
    return is_static and call.batch_width is not None


def _rows(call: KernelCall) -> tuple[int, int]:
    """How many rows it has, and how much of one a program takes at a time. An element is a row of one."""
    rows = call.extents[0]
    assert isinstance(rows, int) and call.batch_width is not None
    return rows, call.batch_width


def _branch(kernel: Kernel, count: int, rows: int, width: int, offset: int) -> list[str]:
    if not rows:
        return []
    _, header, *body = kernel.source.splitlines()
    names = re.findall(r"\w+", header.partition("(")[2])
    block = "ELEMENTS" if width == 1 else f"((ELEMENTS + {width - 1}) // {width})"
    programs = f"(({rows} + {block} - 1) // {block})"
    lines = [f"if (rest >= 0) & (rest < {count} * {programs}):", f"    program = rest % {programs}"]
    lines.append(f"    row = table + {offset} + rest // {programs} * {len(kernel.pointers)}")
    for place, (name, dtype) in enumerate(zip(names, kernel.pointers)):
        pointer = f"tl.pointer_type({type_text(DType.u8 if dtype is DType.bool else dtype)})"
        lines.append(f"    {name} = tl.multiple_of(tl.load(row + {place}).to({pointer}), {POINTER_ALIGNMENT})")
    renamed = {"tl.program_id(0)": "program", "BLOCK_R": str(width), "BLOCK_X": block, "BLOCK": block}
    lines += [re.sub(r"tl\.program_id\(0\)|\bBLOCK\w*", lambda found: renamed[found.group()], line) for line in body]
    return [*lines, f"rest -= {count} * {programs}"]
