"""Paddle 3's predictor takes some random ops for pure ones. Those that it could fold or merge are spelled out."""

from collections.abc import Mapping
from typing import Any

from ...ir import pd
from ...ir.core import Op
from ...ir.opdef import OpDef

_TAKEN_FOR_PURE = (
    pd.bernoulli,
    pd.poisson,
    pd.binomial,
    pd.standard_gamma,
    pd.dirichlet,
    pd.gumbel_softmax,
    pd.multinomial,
)


def draws_too_seldom(op: Op, counts: Mapping[OpDef[..., Any], int]) -> bool:
    """Whether it might be drawn once for all runs, or once for itself and its like. `counts` are the program's ops."""
    return op.definition in _TAKEN_FOR_PURE and (counts[op.definition] > 1 or not _follows_an_input(op))


def _follows_an_input(op: Op) -> bool:
    seen, pending = set(), [op]
    while pending:
        for value in pending.pop().reads():
            if value.op is None:
                return True
            if value.op not in seen:
                seen.add(value.op)
                pending.append(value.op)
    return False
