"""Turns Ctrl-C, and a scheduler's request to end, into a request that a run looks at between steps."""

import contextlib
import os
import signal
from collections.abc import Iterator

_ENDING = ("SIGINT", "SIGTERM", "SIGHUP")
_NOTICE = b"\nirtool: finishing this step and saving; Ctrl-C again stops at once, without saving\n"


@contextlib.contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """The list gets the number of each signal as it comes. One that is ignored, as under nohup, stays so."""
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        if number == signal.SIGINT:
            if number in received:
                raise KeyboardInterrupt
            with contextlib.suppress(OSError):
                os.write(2, _NOTICE)  # the signal may have interrupted a write to sys.stderr
        received.append(number)

    numbers = [getattr(signal, name) for name in _ENDING if hasattr(signal, name)]
    before = {each: signal.signal(each, note) for each in numbers if signal.getsignal(each) is not signal.SIG_IGN}
    try:
        yield received
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
