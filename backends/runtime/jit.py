"""Turns a kernel's source into a Triton function. Runs in a worker."""

import linecache
from typing import Any

from .kernel import HEADER, Kernel


def jit_function(kernel: Kernel, **replacements: Any) -> Any:
    # Triton's cache key includes the line number, so each kernel gets a file to itself.
    filename, text = f"{kernel.name}.py", f"{HEADER}\n\n{kernel.source}"
    linecache.cache[filename] = len(text), None, text.splitlines(keepends=True), filename
    namespace: dict[str, Any] = {"__name__": "kernels"}
    exec(compile(text, filename, "exec"), namespace)
    namespace.update(replacements)
    return namespace[kernel.name]
