"""Makes ready a job whose programs have collectives of their own."""

from collections.abc import Mapping, Sequence

from ...ir import Program
from ...passes.training.lazy_init import drop_communication
from ..runtime.collectives import world
from .meetings import agree
from .rings import Rings, collectives_of
from .timetables import check_timetables, timetable


def connect_ranks(
    main: Program, startup: Program, given: Mapping[int, Sequence[int]], transport: str, own_program: bool
) -> None:
    """Give the collectives their ranks, check that they match, and connect their groups. Every rank must call it."""
    rings = Rings(startup, given)
    rings.bind(main)
    # A main program without collectives fits any number of ranks, whatever its startup program was written for.
    is_unbound = not own_program and not collectives_of(main) and not rings.are_of_every_rank
    if is_unbound or world().size == 1:
        drop_communication(startup)
    rings.bind(startup)
    if world().size > 1:
        agree(None)
        world().connect(world().everyone, "gloo")
    _match_and_connect(main, transport)
    _match_and_connect(startup, "gloo")


def _match_and_connect(program: Program, transport: str) -> None:
    timetables = agree(timetable(program, {}))
    check_timetables(timetables)
    for groups in sorted({call.groups for calls in timetables for call in calls if len(call.members) > 1}):
        world().connect(groups, transport)
