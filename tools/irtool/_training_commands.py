"""What `irtool train` and `irtool init` do, from files to files."""

import collections
import datetime
import itertools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from . import _api
from .backends.runtime.collectives import world
from .ir import IrtoolError
from .ir.types import Array
from .training import Sharding, Trainer, load_state
from .training._checkpoints import FINAL, write_checkpoint
from .training._startup import materialize, part_of
from .translator.files.disk import check_outputs, index_npz

Loaders = dict[str, Callable[[], Array]]


def train(
    main: Path, startup: Path | None, params: Path | None, state: Sequence[Path], inputs: Path, output: Path,
    save_every: int | None, sharding: Path | None, timeout: float, **options: Any,
) -> None:  # fmt: skip
    from tqdm import tqdm

    program, first = _api.load(main, params=params), _api.load(startup) if startup else None
    sources = [*program.sources, *(first.sources if first else ()), inputs, *state, *filter(None, [sharding])]
    world().timeout, is_first = datetime.timedelta(seconds=timeout), world().rank == 0
    check_outputs([output], sources)
    steps = _steps(inputs)
    trainer = Trainer(
        program, first, load_state(*state), sharding=Sharding.load(sharding) if sharding else None, **options
    )
    fetched: dict[str, Array] = {}

    def save() -> None:
        final = ((FINAL + name, array) for name, array in trainer._variables())
        if is_first:
            write_checkpoint(itertools.chain(fetched.items(), final), output, sources)
        else:
            collections.deque(final, 0)  # it takes part in gathering them

    for done, (step, loaders) in enumerate(
        tqdm(steps.items(), unit="step", disable=None if is_first else True, file=sys.stderr), 1
    ):
        try:
            results = trainer.step({name: load() for name, load in loaders.items()})
        except IrtoolError as error:
            raise IrtoolError(str(error), f"step {step}") from error
        fetched |= {f"{step}/{name}": array for name, array in results.items()}
        if done == len(steps) or (save_every and done % save_every == 0):
            save()


def _steps(inputs: Path) -> dict[str, Loaders]:
    steps: dict[str, Loaders] = collections.defaultdict(dict)
    for key, load in index_npz(inputs).items():
        step, _, name = key.partition("/")
        if not step.isdecimal() or not name:
            raise IrtoolError(f"the key '{key}' must start with the number of its step, as in 0/{key}", inputs)
        steps[step][name] = load
    if not steps:
        raise IrtoolError("there are no steps in it", inputs)
    return {step: steps[step] for step in sorted(steps, key=int)}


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
    program, given = _api.load(startup), load_state(*state)
    check_outputs([output], sources := [*program.sources, *state, *filter(None, [sharding])])
    part = part_of(program, given, Sharding.load(sharding) if sharding else None, rank)
    write_checkpoint(materialize(program, given, seed, backend, part, device), output, sources)
