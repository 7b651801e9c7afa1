"""Runs an application with irtool's stand-in as its `paddle`.

The folder `path`, which holds only `paddle.py`, goes first on PYTHONPATH. So Python itself starts the application, and
the processes that the application starts inherit the stand-in.
"""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

PLUGINS_VARIABLE = "IRTOOL_EXEC_PLUGINS"
CPU_BACKEND_VARIABLE = "IRTOOL_CPU_BACKEND"


def become_python(arguments: Sequence[str], plugins: Sequence[Path], cpu_backend: str | None) -> NoReturn:
    """Replace this process, so that signals and the exit status are the application's own."""
    environment = dict(os.environ)
    search_path = [str(Path(__file__).with_name("path")), environment.get("PYTHONPATH")]
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, search_path))
    if plugins:
        environment[PLUGINS_VARIABLE] = os.pathsep.join(str(plugin.resolve()) for plugin in plugins)
    if cpu_backend:
        environment[CPU_BACKEND_VARIABLE] = cpu_backend
    command = [sys.executable, *arguments]
    if sys.platform == "win32":  # where exec starts another process, and does not wait for it
        import subprocess

        sys.exit(subprocess.call(command, env=environment))
    sys.stdout.flush()
    os.execve(sys.executable, command, environment)
