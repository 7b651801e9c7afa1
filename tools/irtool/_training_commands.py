"""What `irtool train` and `irtool init` do, from files to files."""

import datetime
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from . import _api
from .backends.ranks.meetings import Meetings
from .backends.runtime.collectives import world
from .ir import IrtoolError
from .ir.errors import IrtoolWarning
from .ir.names import SEED, lod_levels_of
from .ir.types import Array
from .training import Sharding, Trainer, load_state
from .training._batches import Batches
from .training._checkpoints import Checkpoint, state_format, write_state
from .training._matching import listed, strangers, variables_of
from .training._run import Output, Run, Stop
from .training._startup import materialize, part_of
from .translator.files.outputs import check_outputs, is_stream
from .translator.files.suffixes import output_format


def train(
    main: Path, startup: Path | None, params: Path | None, state: Sequence[Path], inputs: Path, output: Path,
    save_every: int | None, resume: bool, sharding: Path | None, timeout: float, say: Callable[[str], None],
    **options: Any,
) -> Stop | None:  # fmt: skip
    world().timeout = datetime.timedelta(seconds=timeout)
    output_format(output, "the output of a run", "npz")
    batches = Batches(inputs)
    program = _api.load(main, params=params, lod_levels=lod_levels_of(batches.names))
    first = _api.load(startup) if startup else None
    sources = [*program.sources, *(first.sources if first else ()), inputs, *state, *filter(None, [sharding])]
    if world().rank == 0:
        check_outputs([output], sources)
    variables = variables_of(program, first)

    earlier = _earlier_run(output) if resume else None
    progress = earlier.progress if earlier else None
    if earlier:
        given = earlier.variables()
        if lacking := [name for name in program.parameters if name not in given]:
            raise IrtoolError(f"this is the run of another program: it has no value for {listed(lacking)}", output)
    else:
        given = _matched_state(state, variables, program.parameters)
    steps = batches.after(progress)
    if progress and world().rank == 0:
        say(f"resuming after step {progress.step}; {len(steps)} of {len(batches.labels)} steps remain")

    carried = {name: given.pop(name) for name in strangers(given, variables)}
    trainer = Trainer(program, first, given, sharding=Sharding.load(sharding) if sharding else None, **options)
    del given  # the trainer has its own copy
    for step in steps:
        try:
            trainer._check(batches.feeds(step))
        except IrtoolError as error:
            raise IrtoolError(f"{error}; no step was taken", f"step {step}") from error
    written = Output(output, sources, earlier.fetches() if earlier else {}, carried)
    return Run(trainer, batches, written, progress.step if progress else None).take(steps, save_every)


def _earlier_run(output: Path) -> Checkpoint | None:
    if is_stream(output):
        raise IrtoolError("--resume reads the output, so that must be a file", output)
    earlier = Checkpoint(output) if output.exists() else None
    if earlier and earlier.progress is None:
        raise IrtoolError("this file records no step to resume from; give it as --state, with another output", output)
    meetings = Meetings()
    seen = set(meetings.hold(earlier.progress if earlier else None))
    if meetings.loss or len(seen) > 1:
        raise IrtoolError(meetings.loss or "the ranks do not all find the same file here; copy it to each", output)
    return earlier


def _matched_state(paths: Sequence[Path], variables: list[str], wanted: Iterable[str]) -> dict[str, Array]:
    """The values in the files. Each file must have some of the `variables`, and whatever does not match is reported."""
    state: dict[str, Array] = {}
    remarks = []
    for path in paths:
        arrays = load_state(path)
        if variables and not arrays.keys() - {SEED}:
            raise IrtoolError("the state matches no variable: it has no named array", path)
        if unknown := strangers(arrays, variables, path):
            remarks.append(f"{path}: the program has no variable for {len(unknown)} of its arrays: {listed(unknown)}")
        state |= arrays
    needed = [name for name in wanted if name != SEED]
    lacking = [name for name in needed if name not in state]
    if paths and lacking:
        remarks.append(f"the state has no value for {len(lacking)} of {len(needed)} variables: {listed(lacking)}")
    for remark in remarks if world().rank == 0 else ():
        warnings.warn(remark, IrtoolWarning, stacklevel=1)
    return state


def init(
    startup: Path,
    state: Sequence[Path],
    output: Path,
    seed: int | None,
    backend: str,
    sharding: Path | None,
    rank: int | None,
    device: str,
) -> None:
    state_format(output)
    program = _api.load(startup)
    sources = [*program.sources, *state, *filter(None, [sharding])]
    check_outputs([output], sources)
    variables = variables_of(program)
    given = _matched_state(state, variables, variables)
    part = part_of(program, given, Sharding.load(sharding) if sharding else None, rank)
    write_state(materialize(program, given, seed, backend, part, device), [*variables, *given], output, sources)
