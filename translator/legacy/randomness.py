"""Gives each random op its key."""

import collections

from ...ir import pd
from ...ir.core import Value
from ...ir.errors import IrtoolError
from ...ir.names import SEED, stream_of
from ...ir.types import DType
from ..files.desc import DENSE, VarDesc
from .legacy_op import LegacyOp
from .scope import Scope

SEED_VARIABLE = VarDesc(SEED, DENSE, persistable=True, data_type=3, dims=(), lod_level=0)


def key_for(op: LegacyOp, seed: int = 0) -> Value:
    """The key of an op, given its own seed if it has one."""
    if seed:
        return fixed_key(seed)
    slots = ("Out", "Y", *op.desc.outputs)
    results = [name for slot in slots for name in op.output_names(slot)]
    if not results:
        raise IrtoolError("the op draws random numbers, but has no output for them")
    op.scope.root.block.variables.setdefault(SEED, SEED_VARIABLE)
    return fresh_key(op.scope, results[0], op.scope.root.draws)


def fixed_key(seed: int) -> Value:
    """An op with a seed of its own draws the same numbers in every run, as in Paddle."""
    return pd.fold_in(pd.full((), 0, dtype=DType.i64), seed)


def fresh_key(scope: Scope, name: str, draws: collections.Counter[str]) -> Value:
    """It follows from the program's seed and the `name` of the result, and not from the ops around it.

    `draws` counts the keys that each name has had.
    """
    state = scope.read(SEED)
    if scope.parent is not None:  # the block may be the body of a loop
        scope.write(SEED, pd.fold_in(state, 1))
    draws[name] += 1
    return pd.fold_in(state, stream_of(name) + draws[name] - 1)
