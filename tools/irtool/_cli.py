"""The `irtool` command."""

import atexit
import functools
import gc
import json
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from . import __version__, _api
from ._plugins import load_file, load_installed
from ._saving import MODEL_FORMATS, Spelling, model_content, model_files
from .backends.triton.options import DEFAULTS, OPTIMISATIONS, PRECISIONS, Options
from .ir import IrtoolError, Program
from .ir.errors import IrtoolWarning, printable, printable_lines
from .ir.names import lod_levels_of
from .ir.rebuild import pin
from .translator.files.disk import explaining_os_errors
from .translator.files.npz import Npz, npz_content, read_npz
from .translator.files.outputs import check_outputs, send, write_files
from .translator.files.suffixes import PROGRAM_FORMATS, output_format, suffix_of

_PATH = click.Path(path_type=Path, readable=False)
_TOLERANCES = {"fp32": 1e-4, "tf32": 1e-2, "fp16": 1e-2, "bf16": 8e-2}


def _parse_shapes(context: click.Context, parameter: click.Parameter, given: Sequence[str]) -> dict[str, list[int]]:
    shapes = {}
    for text in given:
        name, _, sizes = text.rpartition("=")
        parts = [part.strip() for part in sizes.split(",")] if sizes else []
        if not name or not all(part.isdecimal() for part in parts):
            raise click.BadParameter(f"'{text}' is not like x=1,3,224,224")
        shapes[name] = [int(part) for part in parts]
    return shapes


def _parse_rings(context: click.Context, parameter: click.Parameter, given: Sequence[str]) -> list[Any]:
    rings = []
    for text in given:
        ring, _, ranks = text.partition("=")
        parts = [part.strip() for part in (ring, *ranks.split(","))]
        if not all(part.isdecimal() for part in parts):
            raise click.BadParameter(f"'{text}' is not like 12=0,2")
        rings.append((int(ring), [int(part) for part in parts[1:]]))
    return rings


_shapes = click.option(
    "--shape", "shapes", multiple=True, metavar="NAME=N,N,...", callback=_parse_shapes,
    help="Pin the shape of an input, and build it into the kernels. Repeatable.",
)  # fmt: skip
_params = click.option("--params", type=_PATH, help="The weights, if they are not beside MODEL: a file or a folder.")
_backend = click.option("--backend", type=click.Choice(["numpy", "triton"]), default="numpy", show_default=True)
_inference_backend = click.option(
    "--backend", type=click.Choice(["numpy", "onnxruntime", "triton", "auto"]), default="numpy", show_default=True,
    help="auto takes a GPU, else ONNX Runtime, else NumPy.",
)  # fmt: skip
_threads = click.option("--threads", type=click.IntRange(1), metavar="N", help="How many threads ONNX Runtime uses.")
_json_version = click.option("--json-version", type=int, metavar="N", help="The version of Paddle 3's format to write.")
_plain_ops = click.option(
    "--plain-ops", is_flag=True, help="Write the plain op even where Paddle 3's default predictor mishandles it."
)
_precision = click.option(
    "--precision",
    type=click.Choice(PRECISIONS),
    default="fp32",
    show_default=True,
    help="What Triton multiplies a float32 model in. With fp16 or bf16, what it stores tensors in too.",
)
_keep_fp32 = click.option(
    "--keep-fp32",
    multiple=True,
    metavar="OP",
    help="With fp16 or bf16, leave an op in float32: its type, its number, or a variable that it writes. Repeatable.",
)
_without = click.option(
    "--without", multiple=True, type=click.Choice(list(OPTIMISATIONS)), help="Turn off an optimisation. Repeatable."
)
_device = click.option(
    "--device", default="auto", show_default=True, metavar="auto|cuda|cuda:N|interpreter",
    help="Where Triton's kernels run. auto takes a GPU if there is one that works.",
)  # fmt: skip
_autotune = click.option(
    "--autotune", is_flag=True, help="Time several tilings of each kernel on the GPU, and keep the choice."
)
_fetch = click.option("--fetch", multiple=True, metavar="NAME", help="Output this variable instead. Repeatable.")


def _kernel_options(command: Callable[..., None]) -> Callable[..., None]:
    return _precision(_keep_fp32(_without(command)))


def _fed_levels(inputs: Path | None) -> dict[str, int]:
    return lod_levels_of(Npz(inputs)) if inputs else {}


def _with_program(command: Callable[..., None]) -> Callable[..., None]:
    @click.argument("model", type=_PATH)
    @_params
    @_fetch
    @functools.wraps(command)
    def loading(model: Path, params: Path | None, fetch: Sequence[str], **options: Any) -> None:
        program = _api.load(model, params=params, fetch=fetch, lod_levels=_fed_levels(options.get("inputs")))
        program.sources += _plugins()
        command(program, **options)

    return loading


def _say(message: str) -> None:
    """Later lines are indented, so that a line end in a name cannot pass for the start of a message."""
    click.echo(f"irtool: {printable_lines(message)}".replace("\n", "\n  "), err=True)


def _write(program: Program, output: Path | None, format: str, spelling: Spelling) -> None:
    spelling.check(format)
    if output is not None:
        write_files(model_files(program, output, format, spelling), program.sources)
    elif format == "ir":
        click.echo(str(program), nl=False)
    else:
        send(model_content(program, format, spelling), sys.stdout.buffer)


def _check_results_file(output: Path, sources: Sequence[Path]) -> None:
    check_outputs([output], sources)
    output_format(output, "the results", "npz")


def _load_plugins(context: click.Context, parameter: click.Parameter, files: tuple[Path, ...]) -> None:
    context.meta["irtool.plugins"] = files
    load_installed()
    for file in files:
        load_file(file)


def _plugins() -> tuple[Path, ...]:
    return tuple(click.get_current_context().meta["irtool.plugins"])


class _Commands(click.Group):
    """Every command takes plug-ins, and loads them before it does anything else."""

    def add_command(self, cmd: click.Command, name: str | None = None) -> None:
        option = click.option(
            "--plugin", multiple=True, type=_PATH, is_eager=True, expose_value=False, callback=_load_plugins,
            help="Run this Python file first, to register ops, rules or passes. Repeatable.",
        )  # fmt: skip
        super().add_command(option(cmd), name)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="irtool")
def cli() -> None:
    """Compile legacy PaddlePaddle programs to an SSA IR and to Triton kernels.

    MODEL is a .pdmodel, __model__ or Paddle 3 .json file, its prefix, its folder, a .tar of that, or an .ir file.
    """


@cli.command()
@_with_program
@click.option("-o", "--output", type=_PATH, help="Write here instead of to standard output.")
@click.option("--emit", type=click.Choice(PROGRAM_FORMATS), help="Default: by the output's suffix, else ir.")
@_shapes
@_kernel_options
@_json_version
@_plain_ops
def translate(program: Program, output: Path | None, emit: str | None, shapes: _api.Shapes, **options: Any) -> None:
    """Translate MODEL to IR text, ONNX, Paddle 3's .json, a legacy .pdmodel, or Triton source (.py)."""
    spelling = Spelling(options.pop("json_version"), options.pop("plain_ops"))
    formats = (emit,) if emit else PROGRAM_FORMATS
    format = output_format(output, emit or "a program", *formats) if output else formats[0]
    spelling.check(format)
    if format != "triton":
        if Options(**options) != DEFAULTS:
            raise click.UsageError("--precision and --without apply only to --emit triton")
        _write(pin(program, shapes) if shapes else program, output, format, spelling)
    elif output is None:
        click.echo(_api.triton_source(program, shapes=shapes, **options), nl=False)
    else:
        write_files({output: _api.triton_source(program, shapes=shapes, **options)}, program.sources)


@cli.command()
@click.argument("model", type=_PATH)
@_params
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object instead of text.")
@click.option("--graph", type=_PATH, help="Also draw the ops: a .dot file, or an .svg file if Graphviz is installed.")
def inspect(model: Path, params: Path | None, as_json: bool, graph: Path | None) -> None:
    """Say what MODEL takes, gives and holds, and whether irtool supports it."""
    from . import _outline, _picture, _summary

    if graph is not None and suffix_of(graph) not in (".dot", ".svg"):
        raise click.UsageError("--graph takes a .dot or an .svg file")
    outline = _outline.read_outline(model, params)
    if graph is not None:
        draw = _picture.svg if suffix_of(graph) == ".svg" else _picture.dot
        write_files({graph: draw(outline)}, outline.sources)
    click.echo(json.dumps(_summary.summary(outline), indent=2) if as_json else _summary.summary_text(outline).rstrip())


def _list_passes(context: click.Context, parameter: click.Parameter, wanted: bool) -> None:
    if wanted:
        from .passes.manager import catalogue

        for usage, summary in catalogue():
            click.echo(f"{usage}\n{click.wrap_text(summary, 100, '    ', '    ')}".rstrip())
        context.exit()


@cli.command()
@_with_program
@click.option(
    "-p", "--passes", multiple=True, metavar="PASS[,PASS...]", help="Passes or pipelines, as name{option=value}."
)
@click.option("-o", "--output", type=_PATH, help="Write here instead of to standard output.")
@click.option("-q", "--quiet", is_flag=True, help="Do not print the result.")
@click.option("--list", is_flag=True, expose_value=False, callback=_list_passes, help="List the passes, and exit.")
@click.option("--print-before", multiple=True, metavar="PASS", help="Print the IR before this pass, or all.")
@click.option("--print-after", multiple=True, metavar="PASS", help="Print the IR after this pass, or all.")
@click.option("--print-diff", multiple=True, metavar="PASS", help="Print what this pass, or all, changed.")
@click.option("--timing", is_flag=True, help="Print how long each pass took.")
@click.option("--reproducer", type=_PATH, help="If a pass fails, write the IR that it was given here.")
@_shapes
@_json_version
@_plain_ops
def opt(
    program: Program, passes: Sequence[str], output: Path | None, quiet: bool, timing: bool, reproducer: Path | None,
    shapes: _api.Shapes, json_version: int | None, plain_ops: bool, **printing: Any,
) -> None:  # fmt: skip
    """Run passes over MODEL, verifying it after each, and print the result."""
    from ._reproducer import write_reproducer
    from .passes import PassError, run_passes

    format = output_format(output, "a program", *MODEL_FORMATS) if output else "ir"
    if reproducer:
        output_format(reproducer, "a reproducer", "ir")
    check_outputs([output] if output else [], program.sources)
    program = pin(program, shapes) if shapes else program
    try:
        timings = run_passes(program, passes, **printing)
    except PassError as error:
        if reproducer is None:
            raise
        try:
            advice = f"to reproduce it: {write_reproducer(error, reproducer, _plugins())}"
        except IrtoolError as second:
            advice = f"no reproducer was written: {second}"
        raise IrtoolError(f"{error}\n{advice}") from error
    for name, seconds in [*timings, ("in all", sum(seconds for _, seconds in timings))] if timing else ():
        click.echo(f"{seconds * 1e3:9.1f} ms  {name}", err=True)
    if output or not quiet:
        _write(program, output, format, Spelling(json_version, plain_ops))


@cli.command()
@click.argument("model", type=_PATH)
@_params
@_fetch
@click.option("--inputs", type=_PATH, help="An .npz file with an array for each input.")
@click.option("-o", "--output", type=_PATH, required=True, help="The .npz file to write.")
@_inference_backend
@_threads
@_device
@_autotune
@click.option("--kernels", type=_PATH, help="Use the kernels in this file, written by compile and perhaps edited.")
@_shapes
@_kernel_options
def run(
    model: Path, params: Path | None, fetch: Sequence[str], inputs: Path | None, output: Path, backend: str,
    device: str, **options: Any,
) -> None:  # fmt: skip
    """Run MODEL. Arrays are keyed by variable name.

    With --backend triton, a compiled folder runs as it was compiled, unless a flag asks for other kernels.
    """
    from .backends.model import checked_feeds
    from .translator.files import compiled

    given = click.get_current_context().get_parameter_source
    is_as_compiled = all(given(name) is ParameterSource.DEFAULT for name in ("params", "fetch", *options))
    sources = [*_plugins(), *filter(None, (inputs, options["kernels"]))]
    has_plan = compiled.has_plan(model)
    if has_plan and given("backend") is ParameterSource.DEFAULT and not (model / compiled.PROGRAM).exists():
        backend = "triton"  # the plan is all that the folder has
    if backend == "triton" and is_as_compiled and has_plan:
        sources += compiled.files_of(model)
        _check_results_file(output, sources)
        feeds = read_npz(inputs) if inputs else {}
        built = _api.load_compiled(model, device=device)
    else:
        program = _api.load(model, params=params, fetch=fetch, lod_levels=_fed_levels(inputs))
        sources += program.sources
        _check_results_file(output, sources)
        feeds = checked_feeds(program, read_npz(inputs) if inputs else {})
        built = _api.build(program, backend, device=device, **options)
    write_files({output: npz_content(built(feeds).items())}, sources)
    if backend in ("triton", "auto"):
        _say(f"ran on {built.device}")


@cli.command("compile")
@_with_program
@click.option("-o", "--output", type=_PATH, required=True, help="The folder to write.")
@click.option("--arch", multiple=True, default=["sm_90"], show_default=True, help="A GPU architecture. Repeatable.")
@click.option("--inputs", type=_PATH, help="Example inputs, whose sizes the report's figures are for.")
@_autotune
@_shapes
@_kernel_options
def compile_command(program: Program, output: Path, inputs: Path | None, arch: Sequence[str], **options: Any) -> None:
    """Compile MODEL to a folder that runs without Triton, for GPUs that need not be present."""
    program.sources += (inputs,) if inputs else ()
    archs = [name.strip() for each in arch for name in each.split(",")]
    report = _api.compile(program, output, arch=archs, example_inputs=read_npz(inputs) if inputs else None, **options)
    for each in report, *report["other_archs"]:
        _say(f"compiled {len(each['kernels'])} kernels for {each['arch']}; a call takes {each['launches']} launches")
    if report["host_ops"]:
        _say(f"these ops run on the host: {', '.join(report['host_ops'])}")


@cli.command("verify")
@click.argument("a", type=_PATH)
@click.argument("b", type=_PATH, required=False)
@click.option("--params", multiple=True, type=_PATH, help="The weights of both, or given twice, those of A and of B.")
@click.option("--inputs", type=_PATH, help="An .npz file with an array for each input.  [default: random]")
@click.option(
    "--shape", "shapes", multiple=True, metavar="NAME=N,N,...", callback=_parse_shapes,
    help="The shape of a random input. Repeatable.",
)  # fmt: skip
@click.option("--seed", type=click.IntRange(0), default=0, help="The seed of the random inputs.")
@click.option("-p", "--passes", multiple=True, metavar="PASS[,PASS...]", help="Run these passes over B.")
@_inference_backend
@_threads
@_device
@_kernel_options
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    help="For the relative error.  [default: 1e-4; 1e-2 at tf32 and fp16; 8e-2 at bf16]",
)
def verify_command(
    a: Path, b: Path | None, params: Sequence[Path], inputs: Path | None, shapes: _api.Shapes, seed: int,
    passes: Sequence[str], tolerance: float | None, **options: Any,
) -> None:  # fmt: skip
    """Check that the models A and B compute the same. B is A again if it is left out.

    A runs as it is, on NumPy. The passes, the backend and the precision apply to B.
    """
    from ._verify import Form, compare, generated_inputs, unoptimized
    from .backends.triton.backend import schedule
    from .backends.triton.target import H100
    from .passes import run_passes

    if len(params) > 2 or (inputs and shapes):
        raise click.UsageError("give --params at most twice, and either --inputs or --shape")
    if b is None and not passes and len(params) < 2 and options["backend"] == "numpy":
        raise click.UsageError("there is nothing to compare with; give B, --passes or --backend")
    weights: Sequence[Path | None] = params or (None,)
    load = functools.partial(_api.load, lod_levels=_fed_levels(inputs))
    first, second = load(a, params=weights[0]), load(b or a, params=weights[-1])
    run_passes(second, passes)
    feeds = read_npz(inputs) if inputs else generated_inputs(first, shapes, seed)
    chosen = Options(options["precision"], options["keep_fp32"], options["without"])
    tolerance = _TOLERANCES[chosen.precision] if tolerance is None else tolerance
    as_stored = functools.partial(schedule, target=H100, options=chosen) if chosen.half else None
    forms = Form(first, unoptimized), Form(second, functools.partial(_api.build, **options), as_stored)
    lines, agree = compare(*forms, feeds, tolerance)
    click.echo("\n".join(map(printable, lines)))
    if not agree:
        raise IrtoolError(f"the two differ by more than {tolerance:g}")


@cli.command("bench")
@_with_program
@click.option("--inputs", type=_PATH, help="An .npz file with an array for each input.  [default: random]")
@_shapes
@_inference_backend
@_threads
@_device
@click.option("--arch", help="Estimate for this GPU architecture, and run nothing.  [default without a GPU: sm_90]")
@_autotune
@_kernel_options
@click.option("--seconds", type=click.FloatRange(0), default=2, show_default=True, help="How long to time calls for.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object instead of text.")
def bench_command(program: Program, inputs: Path | None, shapes: _api.Shapes, as_json: bool, **options: Any) -> None:
    """Time MODEL, and with --backend triton each of its kernels. Without a GPU, Triton's figures are estimates."""
    from ._bench import bench, bench_text
    from ._verify import generated_inputs
    from .backends.model import checked_feeds

    if options["arch"] and (options["backend"] != "triton" or options["autotune"]):
        raise click.UsageError("--arch is for an estimate, with --backend triton and without --autotune")
    program = _api.runnable(program, shapes)
    feeds = checked_feeds(program, read_npz(inputs) if inputs else generated_inputs(program, {}, seed=0))
    chosen = Options(options.pop("precision"), options.pop("keep_fp32"), options.pop("without"))
    figures = bench(program, feeds, options=chosen, **options)
    click.echo(json.dumps(figures, indent=2) if as_json else "\n".join(bench_text(figures)))


_state = click.option(
    "--state",
    multiple=True,
    type=_PATH,
    help="Values of variables: .npz, .pdparams, .pdopt, .pdattr or an earlier output. Repeatable.",
)
_sharding = click.option("--sharding", type=_PATH, help="A JSON file that says how variables are split over a mesh.")
_seed = click.option("--seed", type=int, help="The seed of all random numbers.  [default: 0]")


@cli.command()
@click.argument("main", type=_PATH)
@click.option("--startup", type=_PATH, help="The program that initialises the variables that have no value.")
@click.option("--params", type=_PATH, help="The weights, if MAIN is an inference model and they are not beside it.")
@_state
@click.option("--inputs", type=_PATH, required=True, help="An .npz file with the keys STEP/NAME.")
@click.option("-o", "--output", type=_PATH, required=True, help="The .npz file for STEP/FETCH and final/VARIABLE.")
@click.option("--fetch", multiple=True, metavar="NAME", help="Keep this variable from each step. Repeatable.")
@click.option("--save-every", type=click.IntRange(1), metavar="N", help="Also write the output after every N steps.")
@click.option("--resume", is_flag=True, help="If the output exists, go on from the step that it records.")
@_sharding
@click.option(
    "--ring", "rings", multiple=True, metavar="ID=RANK,RANK...", callback=_parse_rings,
    help="The ranks of one of the program's rings, in order. Repeatable, also for one ID.",
)  # fmt: skip
@click.option("--timeout", type=click.FloatRange(1), default=300, show_default=True, help="Seconds to wait for a rank.")
@_seed
@_backend
@_device
@_kernel_options
def train(**options: Any) -> None:
    """Run the training program MAIN once for each step of the inputs. Under torchrun, the ranks share the work.

    {rank} in a path becomes each rank's number. With it in MAIN, each rank runs a program of its own.
    """
    from . import _training_commands

    stop = _training_commands.train(**options, say=_say)
    if stop is not None:
        _say(stop.message)
        sys.exit(stop.status)


@cli.command()
@click.argument("startup", type=_PATH)
@_state
@click.option("-o", "--output", type=_PATH, required=True, help="The .npz or .pdparams file to write.")
@_sharding
@click.option("--rank", type=int, help="Make only what this rank holds under --sharding.")
@_seed
@_backend
@_device
def init(**options: Any) -> None:
    """Give every variable of the startup program STARTUP its first value."""
    from . import _training_commands

    if (options["sharding"] is None) != (options["rank"] is None):
        raise click.UsageError("--sharding and --rank go together")
    _training_commands.init(**options)


@cli.command()
@click.argument("state", nargs=-1, required=True, type=_PATH)
@click.option("-o", "--output", type=_PATH, required=True, help="The .npz or .pdparams file to write.")
def merge(**options: Any) -> None:
    """Write the variables of the STATE files to one file. A .pdattr stands for all of a distributed checkpoint."""
    from . import _training_commands

    _training_commands.merge(**options)


def main() -> None:
    atexit.register(gc.freeze)  # collecting cycles on the way out would take a tenth of a translation
    try:
        with warnings.catch_warnings(action="default", category=IrtoolWarning):
            warnings.showwarning = lambda message, *place, **more: _say(f"warning: {message}")
            with explaining_os_errors():
                cli(prog_name="irtool")
    except IrtoolError as error:
        _say(f"error: {error}")
        sys.exit(1)
    except MemoryError as error:
        _say(f"error: out of memory ({error})")
        sys.exit(1)
