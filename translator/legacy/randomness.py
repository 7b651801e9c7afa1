"""Gives each random op its key."""

from ...ir import pd
from ...ir.core import Value
from ...ir.errors import IrtoolError
from ...ir.names import SEED, stream_of
from ...ir.types import DType
from ..files.desc import DENSE, VarDesc
from .legacy_op import LegacyOp

SEED_VARIABLE = VarDesc(SEED, DENSE, persistable=True, data_type=3, dims=(), lod_level=0)


def key_for(op: LegacyOp, seed: int = 0) -> Value:
    """An op with a seed of its own draws the same numbers in every run, as in Paddle.

    Any other key follows from the program's seed and the name of the result, and not from the ops around it.
    """
    if seed:
        return pd.fold_in(pd.full((), 0, dtype=DType.i64), seed)
    if not (results := op.output_names("Out") or op.output_names("Y")):
        raise IrtoolError("the op draws random numbers, but has no output for them")
    scope, name = op.scope, results[0]
    scope.root.block.variables.setdefault(SEED, SEED_VARIABLE)
    state, draws = scope.read(SEED), scope.root.draws
    if scope is not scope.root:  # the block may be the body of a loop
        scope.write(SEED, pd.fold_in(state, 1))
    draws[name] += 1
    return pd.fold_in(state, stream_of(name) + draws[name] - 1)
