"""The `irtool` command."""

import functools
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from . import __version__, _api
from ._files import check_outputs, npz_content, read_npz, write_files
from .ir import IrtoolError, Program, verify
from .ir.rebuild import pin

_PATH = click.Path(path_type=Path, readable=False)


def _parse_shapes(context: click.Context, parameter: click.Parameter, given: Sequence[str]) -> dict[str, list[int]]:
    shapes = {}
    for text in given:
        name, _, sizes = text.rpartition("=")
        parts = [part.strip() for part in sizes.split(",")] if sizes else []
        if not name or not all(part.isdecimal() for part in parts):
            raise click.BadParameter(f"'{text}' is not like x=1,3,224,224")
        shapes[name] = [int(part) for part in parts]
    return shapes


_shapes = click.option(
    "--shape", "shapes", multiple=True, metavar="NAME=N,N,...", callback=_parse_shapes,
    help="Pin the shape of an input, and build it into the kernels. Repeatable.",
)  # fmt: skip
_backend = click.option("--backend", type=click.Choice(["numpy", "triton"]), default="numpy", show_default=True)
_precision = click.option(
    "--precision", type=click.Choice(["fp32", "tf32", "fp16"]), default="fp32", show_default=True,
    help="Accuracy of Triton's float32 matrix products and convolutions.",
)  # fmt: skip


def _with_program(command: Callable[..., None]) -> Callable[..., None]:
    @click.argument("model", type=_PATH)
    @click.option("--params", type=_PATH, help="The weights, if they are not beside MODEL: a file or a folder.")
    @click.option("--fetch", multiple=True, metavar="NAME", help="Output this variable instead. Repeatable.")
    @functools.wraps(command)
    def loading(model: Path, params: Path | None, fetch: Sequence[str], **options: Any) -> None:
        command(_api.load(model, params=params, fetch=fetch), **options)

    return loading


def _say(message: str) -> None:
    click.echo(f"irtool: {message}", err=True)


def _write_ir(program: Program, output: Path | None) -> None:
    if output is None:
        click.echo(str(program), nl=False)
    elif output.suffix in (".json", ".pdmodel", ".pdiparams", ".py"):
        raise IrtoolError(f"IR text cannot be written as a {output.suffix} file; use .ir", output)
    else:
        _api.save(program, output)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="irtool")
def cli() -> None:
    """Compile legacy PaddlePaddle programs to an SSA IR and to Triton kernels.

    MODEL is a .pdmodel or __model__ file, its prefix, its folder, or an .ir file.
    """


@cli.command()
@_with_program
@click.option("-o", "--output", type=_PATH, help="Write here instead of to standard output.")
@click.option("--emit", type=click.Choice(["ir", "triton"]), help="Default: triton for a .py output, else ir.")
@_shapes
@_precision
def translate(program: Program, output: Path | None, emit: str | None, shapes: _api.Shapes, precision: str) -> None:
    """Translate MODEL to IR text, or all the way to Triton source."""
    if (emit or ("triton" if output and output.suffix == ".py" else "ir")) == "ir":
        if precision != "fp32":
            raise click.UsageError("--precision applies only to --emit triton")
        _write_ir(pin(program, shapes) if shapes else program, output)
    elif output is None:
        click.echo(_api.triton_source(program, shapes=shapes, precision=precision), nl=False)
    else:
        write_files({output: _api.triton_source(program, shapes=shapes, precision=precision)}, program.sources)


@cli.command()
@_with_program
@click.option(
    "-p", "--passes", multiple=True, metavar="PASS[,PASS...]", help="Passes or pipelines, as name{option=value}."
)
@click.option("-o", "--output", type=_PATH, help="Write here instead of to standard output.")
@click.option("--import", "modules", multiple=True, metavar="MODULE", help="Import a module that registers passes.")
@click.option("--print-before", multiple=True, metavar="PASS", help="Print the IR before this pass, or all.")
@click.option("--print-after", multiple=True, metavar="PASS", help="Print the IR after this pass, or all.")
@click.option("--timing", is_flag=True, help="Print how long each pass took.")
def opt(
    program: Program, passes: Sequence[str], output: Path | None, modules: Sequence[str], timing: bool, **printing: Any
) -> None:
    """Run passes over MODEL, verifying it after each, and print the result."""
    from .passes import run_passes

    for module in modules:
        try:
            sys.path.append(os.getcwd())
            importlib.import_module(module)
        except ImportError as error:
            raise IrtoolError(f"cannot import {module}: {error}") from error
    verify(program)
    for name, seconds in run_passes(program, passes, **printing):
        if timing:
            click.echo(f"{seconds * 1e3:9.1f} ms  {name}", err=True)
    _write_ir(program, output)


@cli.command()
@_with_program
@click.option("--inputs", type=_PATH, help="An .npz file with an array for each input.")
@click.option("-o", "--output", type=_PATH, required=True, help="The .npz file to write.")
@_backend
@click.option("--kernels", type=_PATH, help="Use the kernels in this file, written by compile and perhaps edited.")
@_shapes
@_precision
def run(program: Program, inputs: Path | None, output: Path, backend: str, **options: Any) -> None:
    """Run MODEL. Arrays are keyed by variable name."""
    from .backends.model import checked_feeds

    sources = [*program.sources, *filter(None, (inputs, options["kernels"]))]
    check_outputs([output], sources)
    feeds = checked_feeds(program, read_npz(inputs) if inputs else {})
    model = _api.build(program, backend, **options)
    results = model(feeds)
    write_files({output: npz_content(results.items())}, sources)
    if backend == "triton":
        _say(f"ran on {model.device}")


@cli.command("compile")
@_with_program
@click.option("-o", "--output", type=_PATH, required=True, help="The folder to write.")
@click.option("--arch", default="sm_90", show_default=True, help="The GPU architecture.")
@click.option("--inputs", type=_PATH, help="Example inputs, whose sizes the report's figures are for.")
@_shapes
@_precision
def compile_command(program: Program, output: Path, inputs: Path | None, **options: Any) -> None:
    """Compile the kernels of MODEL for a GPU, which need not be present."""
    program.sources += (inputs,) if inputs else ()
    report = _api.compile(program, output, example_inputs=read_npz(inputs) if inputs else None, **options)
    _say(f"compiled {len(report['kernels'])} kernels for {report['arch']}; a call takes {report['launches']} launches")
    if report["host_ops"]:
        _say(f"these ops run on the host: {', '.join(report['host_ops'])}")


_state = click.option(
    "--state",
    multiple=True,
    type=_PATH,
    help="Values of variables: .npz, .pdparams, .pdopt or an earlier output. Repeatable.",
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
@_sharding
@click.option("--timeout", type=click.FloatRange(1), default=300, show_default=True, help="Seconds to wait for a rank.")
@_seed
@_backend
@_precision
def train(**options: Any) -> None:
    """Run the training program MAIN once for each step of the inputs. Under torchrun, the ranks share the work."""
    from . import _training_commands

    _training_commands.train(**options)


@cli.command()
@click.argument("startup", type=_PATH)
@_state
@click.option("-o", "--output", type=_PATH, required=True, help="The .npz file to write.")
@_sharding
@click.option("--rank", type=int, help="Make only what this rank holds under --sharding.")
@_seed
@_backend
def init(**options: Any) -> None:
    """Give every variable of the startup program STARTUP its first value."""
    from . import _training_commands

    if (options["sharding"] is None) != (options["rank"] is None):
        raise click.UsageError("--sharding and --rank go together")
    _training_commands.init(**options)


def main() -> None:
    try:
        cli(prog_name="irtool")
    except IrtoolError as error:
        _say(f"error: {error}")
        sys.exit(1)
    except MemoryError as error:
        _say(f"error: out of memory ({error})")
        sys.exit(1)
