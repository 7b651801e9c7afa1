"""The functions behind the commands. Backends are imported on first use, so that translating starts fast."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from ._plugins import load_installed
from .ir import IrtoolError, Op, Program
from .ir.custom import without_custom_composites
from .ir.names import gradient_of
from .ir.rebuild import bind_inputs, pin, rebuild
from .translator.files.disk import check_outputs, explaining_os_errors, write_files
from .translator.storage import PADDLE_FORMATS, ir_files, read_model

if TYPE_CHECKING:
    from .backends.model import Model
    from .backends.runtime.kernel import KernelCall

PathLike: TypeAlias = str | os.PathLike[str]
Shapes: TypeAlias = Mapping[str, Sequence[int]]

_MODULE = '''"""A model compiled by irtool.

From Python, `load()` gives a function from input arrays to output arrays, both keyed by name.
From a shell: python model.py IN.npz OUT.npz
"""

import sys
from pathlib import Path

import irtool

HERE = Path(__file__).parent
PRECISION = "{precision}"


def load():
    return irtool.build(irtool.load(HERE / "program.ir"), "triton", precision=PRECISION, kernels=HERE / "kernels.py")


if __name__ == "__main__":
    import runpy

    if len(sys.argv) != 3:
        sys.exit(__doc__)
    options = ["--backend", "triton", "--precision", PRECISION, "--kernels", str(HERE / "kernels.py")]
    sys.argv[1:] = ["run", str(HERE / "program.ir"), "--inputs", sys.argv[1], "-o", sys.argv[2], *options]
    runpy.run_module("irtool", run_name="__main__")
'''


def load(model: PathLike, *, params: PathLike | None = None, fetch: Sequence[str] = ()) -> Program:
    """Read a legacy model or a Paddle 3 `.json` (its file, prefix or folder), or an `.ir` file.

    `params` names the weights if they are not beside it. `fetch` names variables to output instead of its own.
    """
    load_installed()
    program = read_model(Path(model), None if params is None else Path(params))
    if fetch:
        select_outputs(program, [fetch] if isinstance(fetch, str) else fetch)
    return program


def save(program: Program, path: PathLike) -> None:
    """Write a `.json` for Paddle 3 or a `.pdmodel` for Paddle 2.6, with a `.pdiparams` beside it.

    Any other `path` gets the program's text, and the same name followed by `.npz` gets its weights.
    """
    write_program(program, Path(path), PADDLE_FORMATS.get(Path(path).suffix, "ir"))


def write_program(program: Program, path: Path, format: str) -> None:
    if format == "ir":
        write_files(ir_files(program, path), program.sources)
    else:
        from .translator.exporting import paddle_files

        write_files(paddle_files(program, path, format), program.sources)


def build(
    program: Program,
    backend: str = "numpy",
    *,
    shapes: Shapes | None = None,
    precision: str = "fp32",
    kernels: PathLike | None = None,
    autotune: bool = False,
) -> Model:
    """Make a program callable. `"triton"` runs on a GPU if there is one, and else in Triton's interpreter.

    `shapes` pins the shapes of some inputs. `precision` may be `"tf32"` or `"fp16"` for Triton's matrix products.
    `kernels` is a file from `compile`, whose functions replace the generated kernels of the same names.
    With `autotune`, a GPU times several tilings of each kernel once, and the choice is kept on disk.
    """
    from .backends import build as backends

    with explaining_os_errors():
        sources = None if kernels is None else backends.read_kernels(Path(kernels))
    return backends.Backend(backend, precision, sources, autotune).model(_runnable(program, shapes))


def triton_source(program: Program, *, shapes: Shapes | None = None, precision: str = "fp32") -> str:
    """The Triton kernels of a program, as the text of a Python module. Needs neither a GPU nor Triton."""
    from .backends.triton.codegen import distinct_kernels, module_text

    _, calls = _generate(_runnable(program, shapes), precision)
    return module_text(distinct_kernels(calls.values()))


def compile(
    program: Program,
    folder: PathLike,
    *,
    arch: str = "sm_90",
    shapes: Shapes | None = None,
    example_inputs: Mapping[str, Any] | None = None,
    precision: str = "fp32",
) -> dict[str, Any]:
    """Compile every kernel for `arch`, with no GPU, write the result to `folder`, and return the report.

    `shapes` are built into the kernels. `example_inputs` only supply the sizes that the report's figures are for.
    """
    from .backends.model import check_sizes, checked_feeds
    from .backends.triton.codegen import distinct_kernels, module_text
    from .backends.triton.compiler import Target
    from .backends.triton.report import compile_and_report
    from .backends.walker import UnmetRequirement, input_requirements

    target, folder, program = Target.named(arch), Path(folder), _runnable(program, shapes)
    program = without_custom_composites(program)
    if folder.exists() and not folder.is_dir():
        raise IrtoolError("this is a file, and the output needs a folder", folder)
    check_outputs(ir_files(program, folder / "program.ir"), program.sources)
    fused, calls = _generate(program, precision)
    symbols: dict[str, int] = {}
    if example_inputs is not None:
        examples = {name: array.shape for name, array in checked_feeds(program, example_inputs).items()}
        try:
            check_sizes(input_requirements(fused), symbols := bind_inputs(program, examples))
        except UnmetRequirement:
            fused, calls = _generate(program := _runnable(program, examples), precision)
    report = compile_and_report(fused, calls, target, symbols) | {"precision": precision}
    files = ir_files(program, folder / "program.ir") | {
        folder / "kernels.py": module_text(distinct_kernels(calls.values())),
        folder / "model.py": _MODULE.format(precision=precision),
        folder / "report.json": json.dumps(report, indent=2) + "\n",
    }
    write_files(files, program.sources)
    return report


def _runnable(program: Program, shapes: Shapes | None) -> Program:
    if not program.output_names and not program.updates:
        raise IrtoolError("the program has no outputs; name the variables to fetch")
    return pin(program, shapes) if shapes else program


def _generate(program: Program, precision: str) -> tuple[Program, dict[Op, KernelCall]]:
    from .backends.triton.codegen import generate
    from .passes import run_passes

    run_passes(fused := rebuild(program), "kernels", verify=False)
    for name in () if fused.updates else fused.parameters:
        fused.weights.require(name)  # without its weights a model folds less, and gets other kernels
    return fused, generate(fused, precision)


def select_outputs(program: Program, names: Sequence[str]) -> None:
    """A gradient that the program lacks is built."""
    inputs = program.body.arguments
    known = {name: value for name, value in program.variables.items() if value not in inputs}  # a seed is only a part
    if lacking := [variable for name in names if name not in known and (variable := gradient_of(name))]:
        from .passes.training.gradients import differentiate

        differentiate(program, wrt=lacking)
    program.set_outputs({name: known.get(name) or program.variable(name) for name in names})
