"""For work that builds many objects at once."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def in_bulk() -> Iterator[None]:
    """Pauses the cycle collector, which would otherwise go through a large program again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
