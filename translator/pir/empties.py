"""Paddle 3 does not hand on an empty tensor from a branch or a loop: the result stays unset, or keeps its last value.

So one that may be empty crosses the edge of a region with an element more along each axis in doubt.
"""

from collections.abc import Sequence

from ...ir import pd, sizes
from ...ir.builtin import IF, WHILE
from ...ir.core import Op, Value, map_arguments
from ...ir.program import Program
from ...ir.sizes import Size
from ...ir.types import TensorType
from ..writers.measuring import add_typed, cast
from ..writers.primitives import WIDER


def may_be_nothing(size: Size) -> bool:
    """Whether the data may make it 0. A size that follows from the shapes of the inputs is taken not to be."""
    return size == 0 or (sizes.depends_on_data(size) and not sizes.at_least(size, 1))


def pad_empty_yields(program: Program) -> None:
    """The program must have been lowered, since the ops that this adds are not."""
    for op in [op for op in program.body.walk() if op.definition in (IF, WHILE)]:
        for place in range(len(op.results)):
            _pad_result(program, op, place)


def _pad_result(program: Program, op: Op, place: int) -> None:
    yielded_at = place + 1 if op.definition is WHILE else place
    shapes = [region.outputs[yielded_at].shape for region in op.regions]
    axes = [axis for axis, column in enumerate(zip(*shapes)) if not all(sizes.at_least(n, 1) for n in column)]
    if not axes:
        return
    for region in op.regions:
        _pad_operand(program, region.terminator, "values", yielded_at, axes)
    if op.definition is WHILE:
        _pad_operand(program, op, "carried", place, axes)
        with program.builder(op.regions[0].first):
            _trim_for_users(op.regions[0].arguments[place], axes)
    with program.builder(after=op):
        _trim_for_users(op.results[place], axes)


def _larger(type: TensorType, axes: Sequence[int]) -> TensorType:
    return TensorType(type.dtype, tuple(size + int(axis in axes) for axis, size in enumerate(type.shape)))


def _pad_operand(program: Program, op: Op, name: str, place: int, axes: Sequence[int]) -> None:
    values = list(op[name])
    x = values[place]
    paddings = [amount for axis in range(x.rank) for amount in (0, int(axis in axes))]
    with program.builder(op):
        wide = cast(x, WIDER.get(x.dtype, x.dtype))
        values[place] = cast(add_typed(pd.pad, wide, paddings=paddings, type=_larger(wide.type, axes)), x.dtype)
    op.set_arguments(op.arguments | {name: tuple(values)})


def _trim_for_users(x: Value, axes: Sequence[int]) -> None:
    users = list(x.users)
    trimmed = add_typed(pd.slice, x, [0] * len(axes), [-1] * len(axes), axes=axes, type=x.type)
    for user in users:
        user.set_arguments(map_arguments(user.arguments, lambda leaf: trimmed if leaf is x else leaf))
    x.type = _larger(x.type, axes)
