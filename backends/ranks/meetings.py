"""Lets the ranks agree between steps on whether to go on, even when one of them has failed inside a step."""

import gc
from typing import TypeVar

from ...ir import IrtoolError
from ..runtime.collectives import world

T = TypeVar("T")
_LOST = "another rank has stopped"


def is_about_another_rank(fault: str) -> bool:
    return _LOST in fault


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
            with world()._explaining_failures():
                world().torch.distributed.all_gather_object(gathered, own)
        except IrtoolError as error:
            self.loss = str(error)
            return [own]
        return gathered


def abandon_step() -> None:
    """Hang up on the ranks that wait for this one in a collective. The next collective connects them anew."""
    groups = world()._groups
    if groups:
        while groups:
            world().torch.distributed.destroy_process_group(groups.popitem()[1])
        gc.collect()  # a group's sockets close with the last reference to it, which a traceback may hold
