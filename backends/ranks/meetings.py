"""Lets the ranks agree on whether to go on, even when one of them has failed inside a step."""

import contextlib
from collections.abc import Iterator
from typing import Any, TypeVar

from ...ir import IrtoolError
from ...ir.blame import describe
from ..runtime.collectives import LOST, world

T = TypeVar("T")


def is_about_another_rank(fault: str) -> bool:
    return LOST in fault


class Meetings:
    """They use torch's default group, which no collective of a step does. `loss` says why no more can be held."""

    def __init__(self) -> None:
        self.loss: str | None = None

    def hold(self, own: T) -> list[T]:
        """What each rank gives. Once a rank is lost, only what this one does."""
        if world().size == 1 or self.loss:
            return [own]
        gathered = [own] * world().size
        try:
            distributed = world().torch.distributed
            with world().explaining_failures("gather the ranks' reports"):
                distributed.all_gather_object(gathered, own)
        except IrtoolError as error:
            self.loss = str(error)
            return [own]
        return gathered


class _Refusal(IrtoolError):
    """A fault that every rank knows of, or that can no longer be told to them."""


def agree(own: T) -> list[T]:
    """What each rank gives. If one has failed inside `refusing_together` instead, all raise its fault."""
    meetings = Meetings()
    reports = meetings.hold((None, own))
    _raise_first_fault(reports)
    if meetings.loss:
        raise _Refusal(meetings.loss)
    return [given for _, given in reports]


@contextlib.contextmanager
def refusing_together(is_needed: bool = True) -> Iterator[None]:
    """A rank that fails in here goes to the meeting that the others hold next, so that none is left waiting."""
    if not is_needed or world().size == 1:
        yield
        return
    try:
        yield
    except _Refusal:
        raise
    except Exception as error:
        fault = str(error) if isinstance(error, IrtoolError) else describe(error)
        world().disconnect()
        reports = Meetings().hold((fault, None))
        if isinstance(error, IrtoolError):
            _raise_first_fault(reports)
        raise
    agree(None)


def _raise_first_fault(reports: list[tuple[Any, Any]]) -> None:
    faults = [(rank, fault) for rank, (fault, _) in enumerate(reports) if fault]
    if faults:
        world().disconnect()
        rank, fault = min(faults, key=lambda each: is_about_another_rank(each[1]))
        is_shared = all(each == fault for each, _ in reports)
        raise _Refusal(fault, None if is_shared else f"rank {rank}")
