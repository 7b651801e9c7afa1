"""The rule for every `*_grad` op: find the forward op that it belongs to, and reverse what that op's rule built.

So a backward op needs no rule of its own, and never reads XShape, Mask or Reserve.
"""

from collections.abc import Mapping, Sequence

import attrs

from ..ir.autodiff import backpropagate, zeros_like
from ..ir.core import Op
from ..ir.errors import IrtoolError
from ..ir.names import gradient_of
from .desc import OpDesc
from .legacy_op import RULES, LegacyOp, Outputs, Rule
from .variables import Content, LodTensor, Unset

EMPTY = "@EMPTY@"
_NOT_REVERSED = ("while", "conditional_block", "recurrent", "tensor_array_to_tensor")
_IRREGULAR = {"cross_entropy_grad2": "cross_entropy2"}


@attrs.define(eq=False)
class Forward:
    """A legacy op as it was translated, with the values in its slots at that time."""

    desc: OpDesc
    inputs: Mapping[str, Sequence[LodTensor]]
    outputs: Mapping[str, Sequence[Content]]
    ops: Sequence[Op]
    is_reversed: bool = False


def forward_type(type: str) -> str | None:
    name = _IRREGULAR.get(type) or (type.removesuffix("_grad") if type.endswith("_grad") else None)
    return name if name in RULES and name not in _NOT_REVERSED else None


def find_rule(type: str) -> Rule | None:
    return RULES.get(type) or (Rule(_reverse) if forward_type(type) else None)


def _reverse(op: LegacyOp) -> Outputs:
    desc = op.desc
    op.ignore(*desc.inputs, *desc.attributes)  # they repeat the forward op's
    forward, seeds = _forward_of(op), []
    for slot, names in desc.inputs.items():
        for name, output in zip(names, _reversed_outputs(forward, slot) if names else ()):
            gradient = Unset() if name == EMPTY else op.scope.content(name)
            if isinstance(output, LodTensor) and isinstance(gradient, LodTensor):
                seeds.append((output.data, gradient.data))
    slots = {slot: forward.inputs.get(gradient_of(slot) or "", ()) for slot, names in desc.outputs.items() if names}
    wanted = [x.data for slot, xs in slots.items() for x, name in zip(xs, desc.outputs[slot]) if name != EMPTY]
    found = backpropagate(forward.ops, seeds, wanted)
    # Paddle adds up the slots that hold one variable, so only the first of them gets its gradient.
    return {
        slot: [
            Unset()
            if name == EMPTY
            else LodTensor(found.pop(x.data) if x.data in found else zeros_like(x.data), x.levels)
            for x, name in zip(xs, desc.outputs[slot])
        ]
        for slot, xs in slots.items()
    }


def _reversed_outputs(forward: Forward, slot: str) -> Sequence[Content]:
    """The outputs whose gradients this input slot of the backward op holds, if it holds gradients at all."""
    if (name := gradient_of(slot)) is None or name in forward.desc.outputs:
        return forward.outputs.get(name or "", ())
    if len(forward.outputs) != 1:
        raise IrtoolError(f"the input {slot} is not the gradient of an output of {forward.desc.type}")
    return next(iter(forward.outputs.values()))  # meshgrid_grad names its slot differently


def _forward_of(op: LegacyOp) -> Forward:
    desc, type = op.desc, forward_type(op.type)

    def differentiated(slots: Mapping[str, Sequence[str]]) -> list[tuple[str, str | None]]:
        return [(of, gradient_of(name)) for slot, names in slots.items() if (of := gradient_of(slot)) for name in names]

    # The caller may have given a seed any name, so there are several ways to find the op, from the surest on.
    mentioned = [(slot, name) for slot, names in desc.inputs.items() for name in names]
    clues = [*differentiated(desc.inputs), *mentioned, *differentiated(desc.outputs)]

    def matches(forward: Forward, slot: str, name: str | None) -> bool:
        slots = forward.desc.inputs | forward.desc.outputs
        agrees = all(slots.get(slot, names) == names for slot, names in desc.inputs.items() if names)
        return forward.desc.type == type and agrees and name in slots.get(slot, ())

    for slot, name in clues:
        if found := [each for each in op.scope.root.mentions.get(name or "", ()) if matches(each, slot, name)]:
            # An op that works in place may appear twice with the same names. Backward ops come in reverse order.
            forward = next((each for each in reversed(found) if not each.is_reversed), found[-1])
            forward.is_reversed = True
            return forward
    raise IrtoolError(f"the program lacks the {type} op that this op is the gradient of")
