"""Runs a service in a process of its own, and calls its methods over a pipe."""

import contextlib
import importlib
import importlib.util
import os
import pickle
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from typing import Any

from ...ir.errors import IrtoolError


class Worker:
    """`service` names a module whose class `Service` the other process makes one of."""

    def __init__(self, service: str, *, interpret: bool) -> None:
        if importlib.util.find_spec("triton") is None:
            raise IrtoolError("this needs the triton package, which exists only for Linux; the NumPy backend does not")
        environment = os.environ | {"TRITON_INTERPRET": str(int(interpret)), "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({service!r})"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, _stop, self._process)

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, method: str, *arguments: Any) -> Any:
        assert self._process.stdin and self._process.stdout
        with self._lock:
            try:
                pickle.dump((method, arguments), self._process.stdin, pickle.HIGHEST_PROTOCOL)
                self._process.stdin.flush()
                failure, result = pickle.load(self._process.stdout)
            except (EOFError, OSError, ValueError):
                raise IrtoolError(f"Triton's process ended with status {self._process.wait()}") from None
            except BaseException:
                self.close()  # an interrupted exchange would leave the next call with this one's reply
                raise
        if failure:
            raise IrtoolError(result) from RuntimeError(failure)
        return result


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.kill()
    with contextlib.suppress(OSError):
        process.communicate()


def serve(service: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # whatever a library prints must stay out of the pipe
    target = importlib.import_module(service).Service()
    while True:
        try:
            method, arguments = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        try:
            reply = "", getattr(target, method)(*arguments)
        except Exception as error:
            reply = traceback.format_exc(), str(error) if isinstance(error, IrtoolError) else f"Triton failed: {error}"
        pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
        replies.flush()
