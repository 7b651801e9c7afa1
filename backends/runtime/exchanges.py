"""The collectives that one executable has under way."""

from typing import Any

import attrs

from ...ir.errors import IrtoolError
from .collectives import Transfer, world
from .device import Queue
from .plan import Exchange

Memory = tuple[int, int]  # an address and a number of bytes


@attrs.frozen
class _Started:
    transfer: Transfer
    address: int
    target: Any
    where: str


class Exchanges:
    def __init__(self, queue: Queue) -> None:
        self._queue = queue
        self._started: dict[int | None, _Started] = {}

    def start(self, step: Exchange, source: Memory, target: Memory) -> None:
        try:
            self._start(step, source, target)
        except IrtoolError as error:
            raise error.at(step.where) from error.__cause__
        if step.ticket is None:
            self.finish(None)

    def _start(self, step: Exchange, source: Memory, target: Memory) -> None:
        if world().is_idle(step.collective, source[1] // step.dtype.itemsize, self._queue.device.transport):
            self._queue.copy(target[0], source[0], 0 if target == source else source[1])
            return
        torch = world().torch
        with self._queue.shared_with(torch):
            lent = {memory: self._queue.lend(torch, *memory) for memory in {source, target}}
            typed = (lent[memory].view(getattr(torch, step.dtype.value)) for memory in (source, target))
            transfer = world().start(step.collective, *typed)
        self._started[step.ticket] = _Started(transfer, target[0], lent[target], step.where)

    def finish(self, ticket: int | None) -> None:
        """On a GPU it is the stream that waits, and not the host."""
        started = self._started.pop(ticket, None)
        if started is None:
            return
        try:
            with self._queue.shared_with(world().torch):
                started.transfer.wait()
        except IrtoolError as error:
            raise error.at(started.where) from error.__cause__
        self._queue.take_back(started.address, started.target)

    def forget(self) -> None:
        """Those of a failed call would keep their connections open."""
        self._started.clear()
