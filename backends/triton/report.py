"""Compiles a program ahead of time, and says what each call of it costs."""

from collections.abc import Mapping
from typing import Any

from ...ir import sizes
from ...ir.core import Op, Value
from ...ir.program import Program
from ..runtime.kernel import KernelCall
from .codegen import distinct_kernels
from .compiler import Target, compile_kernels
from .executor import arena_layout, host_ops


def compile_and_report(
    program: Program, calls: Mapping[Op, KernelCall], target: Target, symbols: Mapping[str, int]
) -> dict[str, Any]:
    """A kernel inside control flow counts once. A figure that depends on a size not in `symbols` is `None`."""
    kernels = distinct_kernels(calls.values())
    binaries = compile_kernels(kernels, target)

    def nbytes(value: Value) -> int:
        return sizes.evaluate(value.type.nbytes, symbols)

    try:
        moved = sum(nbytes(value) for op in calls for value in {*op.operands, *op.results})
    except KeyError:
        moved = None
    try:
        arena = arena_layout(program, nbytes)[1]
    except KeyError:
        arena = None
    uses = [call.kernel.name for call in calls.values() if call.is_launched]
    return {
        "arch": f"sm_{target.capability}",
        "launches": len(uses),
        "bytes_moved": moved,
        "arena_bytes": arena,
        "host_ops": sorted({op.name.partition(".")[2] for op in host_ops(program)}),
        "kernels": [
            {
                "name": binary.name,
                "launches": uses.count(binary.name),
                "registers": binary.registers,
                "spill_bytes": binary.spill_bytes,
                "shared_bytes": binary.shared_bytes,
                "threads": binary.threads,
                "blocks": dict(zip(kernel.template.block_names, binary.tiles.blocks)),
                "load_bytes": list(binary.load_bytes),
                "matrix_instruction": binary.matrix_instruction,
            }
            for kernel, binary in zip(kernels, binaries)
        ],
    }
