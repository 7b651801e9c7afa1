"""Writes a compiled folder."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from .backends.base import check_requirement, input_requirements
from .backends.model import check_not_empty, checked_feeds
from .backends.offsets import undivided_inputs
from .backends.runtime.kernel import Binary
from .backends.runtime.packing import pack
from .backends.runtime.plan import Plan
from .backends.triton.backend import make_plan
from .backends.triton.compiler import compile_kernels
from .backends.triton.options import DEFAULTS, Options
from .backends.triton.report import report
from .backends.triton.sources import module_text
from .backends.triton.target import Target
from .ir import IrtoolError, Program
from .ir.custom import without_custom_composites
from .ir.errors import UnmetRequirement
from .ir.rebuild import bind_inputs, pin, rebuild
from .ir.sizes import Expr
from .ir.types import Array, TensorType
from .translator.files import compiled
from .translator.files.npz import npz_content
from .translator.files.outputs import Content, check_outputs, write_files
from .translator.files.suffixes import output_format
from .translator.storage import ir_files

_MODULE = '''"""A model compiled by irtool.

From Python, `load()` gives a function from input arrays to output arrays, both keyed by name.
From a shell: python model.py IN.npz OUT.npz [--device DEVICE]
"""

import sys
from pathlib import Path

import irtool

HERE = Path(__file__).parent


def load(device="auto"):
    return irtool.load_compiled(HERE, device=device)


if __name__ == "__main__":
    import runpy

    if len(sys.argv) < 3:
        sys.exit(__doc__)
    sys.argv[1:3] = ["run", str(HERE), "--backend", "triton", "--inputs", sys.argv[1], "-o", sys.argv[2]]
    runpy.run_module("irtool", run_name="__main__")
'''


@attrs.frozen
class Scheduled:
    """A plan, and the `fused` program that it was made from, which has its weights."""

    target: Target
    fused: Program
    plan: Plan

    @classmethod
    def of(cls, program: Program, target: Target, options: Options = DEFAULTS) -> "Scheduled":
        fused = rebuild(program)
        plan = make_plan(fused, target, options)
        for name in () if fused.updates else fused.parameters:
            fused.weights.require(name)  # without its weights a model folds less, and gets other kernels
        return cls(target, fused, plan)

    @property
    def source(self) -> str:
        return module_text(self.plan, self.target)

    def weights(self) -> Iterator[tuple[str, Array]]:
        """A training program may lack the values of its variables."""
        for name, tensor in self.plan.parameters:
            if name in self.fused.weights:
                yield name, self.fused.weights.checked(name, TensorType(tensor.dtype, tensor.static_shape))


def compile_to(
    folder: Path, program: Program, archs: Sequence[str], example_inputs: Mapping[str, Any] | None, options: Options
) -> dict[str, Any]:
    targets, program = list(map(Target.named, dict.fromkeys(archs))), without_custom_composites(program)
    if not targets:
        raise IrtoolError("name an architecture to compile for")
    if folder.exists() and not folder.is_dir():
        raise IrtoolError("this is a file, and the output needs a folder", folder)
    if folder.suffix and not folder.exists():
        output_format(folder, "a compiled folder", "folder")
    check_outputs(compiled.files_of(folder), program.sources)
    first, symbols = Scheduled.of(program, targets[0], options), {}
    if example_inputs is not None:
        examples = {name: array.shape for name, array in checked_feeds(program, example_inputs).items()}
        symbols = bind_inputs(program, examples)
        if not _takes(first.fused, symbols):
            program = pin(program, examples)
            first = Scheduled.of(program, targets[0], options)
    schedules = [first, *(Scheduled.of(program, target, options) for target in targets[1:])]
    binaries = [compile_kernels(each.plan.kernels, each.target) for each in schedules]
    figures, *others = (report(each.plan, own, each.target, symbols) for each, own in zip(schedules, binaries))
    figures |= attrs.asdict(options) | {"other_archs": others}
    files = _files(folder, program, options, schedules, binaries)
    write_files(files | {folder / "report.json": json.dumps(figures, indent=2) + "\n"}, program.sources)
    return figures


def _takes(fused: Program, symbols: Mapping[str, int]) -> bool:
    try:
        check_not_empty(symbols)
        for op in input_requirements(fused):
            check_requirement(op, symbols)
    except UnmetRequirement:
        return False
    return True


def _files(
    folder: Path,
    program: Program,
    options: Options,
    schedules: Sequence[Scheduled],
    binaries: Sequence[Sequence[Binary]],
) -> dict[Path, Content]:
    inputs = {name: [value.dtype.value, list(map(_size, value.shape))] for name, value in program.inputs.items()}
    targets = [
        {"capability": each.target.capability, "plan": pack(each.plan), "binaries": pack(own)}
        for each, own in zip(schedules, binaries)
    ]
    content = attrs.asdict(options) | {"inputs": list(inputs.items()), "outputs": program.output_names}
    content["undivided"] = sorted(undivided_inputs(program))
    sources = {compiled.PROGRAM: str(program), compiled.KERNELS: schedules[0].source}
    manifest = compiled.manifest_of(content | {"targets": targets}, sources)
    mark = compiled.mark_of(manifest)
    cubins = [
        (f"{each.target.arch}/{binary.name}", np.frombuffer(binary.cubin, "uint8"))
        for each, own in zip(schedules, binaries)
        for binary in own
    ]
    return {
        **ir_files(program, folder / compiled.PROGRAM, mark),
        folder / compiled.KERNELS: sources[compiled.KERNELS],
        folder / compiled.WEIGHTS: npz_content(schedules[0].weights(), mark),  # no target changes how they are folded
        folder / compiled.BINARIES: npz_content(cubins, mark),
        folder / compiled.PLAN: json.dumps(manifest) + "\n",
        folder / "model.py": _MODULE,
    }


def _size(size: int | Expr) -> int | str:
    return size if isinstance(size, int) else size.text
