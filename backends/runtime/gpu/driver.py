"""CUDA's driver API, with its status codes turned into errors."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import driver as cu

from ....ir.errors import IrtoolError

__all__ = ["call", "cu", "failure"]


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """What the function gives after its status, if anything."""
    results = function(*arguments)
    if results[0]:
        raise failure(function, results[0])
    return results[-1]


def failure(function: Callable[..., Any], status: Any) -> IrtoolError:
    text = cu.cuGetErrorString(status)[1] or b"unknown error"
    return IrtoolError(f"CUDA's {function.__name__} failed: {text.decode()} ({int(status)})")
