"""A run in which each rank has files of its own. What the ranks must have in common, they settle here."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..backends.ranks.meetings import agree
from ..backends.runtime.collectives import world
from ..ir import IrtoolError, Program, pd, prim
from ..ir.errors import IrtoolWarning
from ..ir.names import MERGED, gradient_of
from ..ir.types import Array
from ._batches import Batches

_RANK = "{rank}"


def is_own(path: Path | None) -> bool:
    return _RANK in str(path)


def own_path(path: Path) -> Path:
    return Path(str(path).replace(_RANK, str(world().rank)))


def own_fetches(program: Program, names: Sequence[str]) -> list[str]:
    """Those that this rank computes. One that no rank does is kept, for the trainer to build or to refuse."""
    variables = program.variables
    own = [name for name in names if name in variables]
    anywhere = {name for each in agree(own) for name in each}
    return [name for name in names if name in own or name not in anywhere]


def leave_out_foreign_inputs(batches: Batches, program: Program) -> None:
    """One file may hold the inputs of every stage of a pipeline."""
    own = {*program.inputs, *program.parameters, *program.updates} & batches.names
    batches.leave_out({name for each in agree(own) for name in each} - own)


def count_micro_batches(program: Program, feeds: Mapping[str, Array]) -> int:
    """A stage of Fleet's pipeline records the rows of a micro-batch, and the batch tells how many there are."""
    own = _own_count(program, feeds)
    counts = {rank: count for rank, count in enumerate(agree(own)) if count is not None}
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{count} on rank {rank}" for rank, count in counts.items())
        raise IrtoolError(f"the stages are given different numbers of micro-batches: {listed}")
    count = max(counts.values(), default=1)
    if own is not None:
        _warn_of_another_count(program, count)
    return count


def _own_count(program: Program, feeds: Mapping[str, Array]) -> int | None:
    first = next((op for op in program.body if op.definition is prim.receive), None)
    name = next((name for name, x in program.inputs.items() if x.rank and name in feeds and feeds[name].ndim), None)
    restarted = program.updates.keys() - program.parameters.keys()
    if first is None or name is None or not any(MERGED in each for each in restarted):
        return None
    *_, received = (result for op in program.body if op.location == first.location for result in op.results)
    sizes = [size for size in (program.inputs[name].shape[0], *received.shape[:1]) if isinstance(size, int) and size]
    if not sizes:
        return None
    count, spare = divmod(len(feeds[name]), sizes[0])
    if spare or not count:
        raise IrtoolError(f"the {len(feeds[name])} rows of '{name}' are not whole micro-batches of {sizes[0]}")
    return count


def _warn_of_another_count(program: Program, count: int) -> None:
    """The last stage divides its loss by the number of micro-batches, and perhaps by that of the replicas too."""
    for op in program.body:
        is_seed = op.definition is pd.full and op.location and any(map(gradient_of, op.location.variables))
        if is_seed and op.result.numel == 1 and isinstance(op["value"], float) and 0 < op["value"] < 1:
            divisor, size = round(1 / op["value"]), world().size
            if not any(divisor == count * replicas for replicas in range(1, size // 2 + 1) if size % replicas == 0):
                message = (
                    f"the program divides its loss by {divisor}, but a batch has the rows of {count} micro-batches"
                )
                warnings.warn(message, IrtoolWarning, stacklevel=1)
