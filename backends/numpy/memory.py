"""Keeps the memory of large results from one run to the next.

The C library gives freed memory back to the system, which then clears each page anew when it is next touched. A
training step frees all its activations at the end, and would spend a quarter of its time on that.
"""

from __future__ import annotations

import collections
import contextlib
import math
import weakref
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from ...ir.types import Array

_LEAST_BYTES = 1 << 16
_SLACK = 1.5  # a pool grows to at most this many times the most that its run, or the one before, used at once


class Pool:
    """The buffers of one run. One comes back when the last array that views it dies, so its arrays are like any other.

    A buffer that outlives its pool is freed as usual. So results that a caller collects never pile up here.
    """

    def __init__(self, previous: Pool | None = None) -> None:
        self._returned: collections.deque[Array] = collections.deque()  # by whichever thread drops an array
        self._free: dict[int, list[Array]] = {}  # by size, with the size that has been idle longest first
        self._free_bytes = self._used_bytes = self._peak_bytes = self._previous_peak = 0
        if previous is not None:
            previous._collect()
            self._free, self._free_bytes = previous._free, previous._free_bytes
            self._previous_peak = previous._peak_bytes

    def take(self, nbytes: int) -> Array:
        self._collect()
        self._used_bytes += nbytes
        self._peak_bytes = max(self._peak_bytes, self._used_bytes)
        buffer = self._pop(nbytes) if nbytes in self._free else self._new(nbytes)
        lease = np.frombuffer(buffer.data, "uint8")  # its base is no array, so its views keep it and not the buffer
        weakref.finalize(lease, Pool._give_back, weakref.ref(self), buffer).atexit = False
        return lease

    def _new(self, nbytes: int) -> Array:
        while self._used_bytes + self._free_bytes > _SLACK * max(self._peak_bytes, self._previous_peak):
            self._pop(next(iter(self._free)))
        return np.empty(nbytes, "uint8")

    @staticmethod
    def _give_back(owner: weakref.ref[Pool], buffer: Array) -> None:
        pool = owner()
        if pool is not None:
            pool._returned.append(buffer)

    def _collect(self) -> None:
        while self._returned:
            buffer = self._returned.popleft()
            self._free[len(buffer)] = [*self._free.pop(len(buffer), ()), buffer]
            self._free_bytes += len(buffer)
            self._used_bytes -= len(buffer)

    def _pop(self, nbytes: int) -> Array:
        buffer = self._free[nbytes].pop()
        if not self._free[nbytes]:
            del self._free[nbytes]
        self._free_bytes -= nbytes
        return buffer


_CURRENT: ContextVar[Pool | None] = ContextVar("pool", default=None)


@contextlib.contextmanager
def taking_from(pool: Pool | None) -> Iterator[None]:
    """`empty` takes from this pool, which only one thread at a time may do."""
    token = _CURRENT.set(pool)
    try:
        yield
    finally:
        _CURRENT.reset(token)


def empty(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """`numpy.empty`, from the pool if one is in use and the array is large."""
    pool, nbytes = _CURRENT.get(), math.prod(shape) * dtype.itemsize
    if pool is None or nbytes < _LEAST_BYTES:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, pool.take(nbytes))
