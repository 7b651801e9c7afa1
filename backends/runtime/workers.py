"""Runs a service in a process of its own, and calls its methods over a pipe."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from typing import Any, TypeAlias

from ...ir.errors import IrtoolError

# A pickled call, and where its reply goes. `None` ends them.
_Requests: TypeAlias = "queue.SimpleQueue[tuple[bytes, queue.SimpleQueue[tuple[str, Any]]] | None]"


class Worker:
    """`service` names a module whose class `Service` the other process makes one of.

    A thread of its own talks to the process. Ctrl-C then stops only the caller's waiting, and never leaves half of a
    message in the pipe for those who share the worker.
    """

    def __init__(self, service: str, *, interpret: bool) -> None:
        if importlib.util.find_spec("triton") is None:
            raise IrtoolError("this needs the triton package, which exists only for Linux; the NumPy backend does not")
        environment = os.environ | {"TRITON_INTERPRET": str(int(interpret)), "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-P", "-c", f"from {__name__} import serve; serve({service!r})"]
        # In a process group of its own, it does not get the terminal's Ctrl-C. It ends when its input does.
        self._process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, process_group=0
        )
        self._requests: _Requests = queue.SimpleQueue()
        threading.Thread(target=_exchange, args=(self._process, self._requests), daemon=True).start()
        self.close = weakref.finalize(self, _stop, self._process, self._requests, os.getpid())

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def call(self, method: str, *arguments: Any) -> Any:
        replies: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._requests.put((pickle.dumps((method, arguments), pickle.HIGHEST_PROTOCOL), replies))
        if not self.close.alive:  # asked only now, since a request that came after the end would get no reply
            raise IrtoolError("Triton's process has been stopped")
        failure, result = replies.get()
        if failure:
            raise IrtoolError(result) from RuntimeError(failure)
        return result


def _exchange(process: subprocess.Popen[bytes], requests: _Requests) -> None:
    assert process.stdin and process.stdout
    for message, replies in iter(requests.get, None):
        try:
            process.stdin.write(message)
            process.stdin.flush()
            replies.put(pickle.load(process.stdout))
        except Exception as error:
            process.kill()  # no later reply could be trusted
            replies.put((repr(error), f"Triton's process ended with status {process.wait()}"))
    with contextlib.suppress(OSError):
        process.communicate()


def _stop(process: subprocess.Popen[bytes], requests: _Requests, owner: int) -> None:
    if os.getpid() == owner:  # the end of a forked child must not stop its parent's worker
        process.kill()
        requests.put(None)


def serve(service: str) -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # if the parent is gone, end without a word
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
