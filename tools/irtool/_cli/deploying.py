"""The commands that take Paddle's place in a deployment: exec and convert."""

from collections.abc import Sequence

import click

from .shared import plugins


@click.command("exec", context_settings={"allow_interspersed_args": False})
@click.option("-m", "--module", "is_module", is_flag=True, help="APP is the name of a module, as for python -m.")
@click.option(
    "--cpu-backend",
    type=click.Choice(["numpy", "onnxruntime"]),
    help="What runs a model on the CPU.  [default: onnxruntime if it is installed]",
)
@click.argument("app")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def exec_command(is_module: bool, cpu_backend: str | None, app: str, arguments: Sequence[str]) -> None:
    """Run the Python program APP with irtool's stand-in as its paddle. All that follows APP is the program's own."""
    from .._exec import become_python

    become_python(["-m" if is_module else "--", app, *arguments], plugins(), cpu_backend)
