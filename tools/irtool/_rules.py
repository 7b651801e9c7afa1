"""Rules that users give for legacy ops."""

from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from .ir import IrtoolError, Value
from .ir.blame import blaming
from .ir.opdef import as_tuple
from .translator.legacy import rules  # noqa: F401 (irtool's own must be entered first)
from .translator.legacy.legacy_op import RULES, LegacyOp, Outputs, Rule

F = TypeVar("F", bound=Callable[[LegacyOp], Mapping[str, Value | Sequence[Value]]])


def register_rule(*types: str, unused: Sequence[str] = ()) -> Callable[[F], F]:
    """Translate legacy ops of these types with a function that builds ops and returns each output slot's values.

    `unused` are output slots that it does not compute. The rule replaces any other, so a plug-in still works once
    irtool has the op.
    """
    if not types or not all(isinstance(type, str) for type in types):
        raise IrtoolError('name the op types that a rule is for, as in @register_rule("gap")')

    def register(function: F) -> F:
        def build(op: LegacyOp) -> Outputs:
            with blaming("its rule", function):
                outputs = function(op)
            if not isinstance(outputs, Mapping) or not all(
                isinstance(value, Value) for values in outputs.values() for value in as_tuple(values)
            ):
                slots = ", ".join(op.desc.outputs)
                raise IrtoolError(f"its rule must return a dict from the slots {slots} to values, not {outputs!r}")
            return outputs

        RULES.update(dict.fromkeys(types, Rule(build, as_tuple(unused))))
        return function

    return register
