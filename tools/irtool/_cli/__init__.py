"""The `irtool` command."""

import atexit
import gc
import sys
import warnings

import click

from .. import __version__
from ..ir import IrtoolError
from ..ir.errors import IrtoolWarning
from ..translator.files.disk import explaining_os_errors
from . import deploying, running, training, translating
from .shared import plugin_option, say

_COMMANDS = (
    *(translating.inspect, translating.translate, translating.opt, translating.compile_command),
    *(running.run, running.verify_command, running.bench_command),
    *(deploying.exec_command, deploying.convert),
    *(training.train, training.init, training.merge, translating.export),
)


@click.group(commands=list(map(plugin_option, _COMMANDS)), context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="irtool")
def cli() -> None:
    """Compile legacy PaddlePaddle programs to an SSA IR and to Triton kernels.

    MODEL is a .pdmodel, __model__ or Paddle 3 .json file, its prefix, its folder, a .tar of that, or an .ir file.
    """


def main() -> None:
    atexit.register(gc.freeze)  # collecting cycles on the way out would take a tenth of a translation
    try:
        with warnings.catch_warnings(action="default", category=IrtoolWarning):
            warnings.showwarning = lambda message, *place, **more: say(f"warning: {message}")
            with explaining_os_errors():
                cli(prog_name="irtool")
    except IrtoolError as error:
        say(f"error: {error}")
        sys.exit(1)
    except MemoryError as error:
        say(f"error: out of memory ({error})")
        sys.exit(1)
