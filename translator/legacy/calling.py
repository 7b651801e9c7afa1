"""Two ways for the rule of a fused op to reuse what exists: a function of `translator.fused`, or another rule."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from ...ir.core import Value
from .legacy_op import RULES, LegacyOp, read_slot
from .variables import LodTensor

R = TypeVar("R")


def call(op: LegacyOp, function: Callable[..., R], slots: str = "", /, **given: Any) -> R:
    """`slots` fill the leading parameters, as in `rename`. Any other that is not given takes its attribute."""
    operands = [read_slot(op, slot) for slot in slots.split()]
    for name, parameter in list(inspect.signature(function).parameters.items())[len(operands) :]:
        if name not in given:
            given[name] = op.attr(name) if parameter.default is parameter.empty else op.attr(name, parameter.default)
    return function(*operands, **given)


def as_plain(op: LegacyOp, type: str, output: str = "Out", /, **inputs: Value) -> Value:
    """What the rule of `type` gives for this op, with other values in some of its inputs."""
    for slot, value in inputs.items():
        op.read_slots[slot] = [LodTensor(value, op.tensor(slot).levels)]
    result = RULES[type].build(op)[output]
    assert isinstance(result, Value)
    return result
