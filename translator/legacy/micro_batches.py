"""Runs a stage of Fleet's pipeline as Paddle's section worker does: forward and backward for each micro-batch, and
then one update. All the forward passes come first, so that the stages work at the same time.
"""

import collections
from collections.abc import Mapping, Sequence

import attrs

from ...ir import pd
from ...ir.core import Value
from ...ir.errors import IrtoolError
from ...ir.names import MERGED
from ...ir.opdef import current_builder
from ...ir.types import FLOATS
from ..files.desc import OpDesc
from .scope import INTERFACE, Forward, RootScope
from .variables import Content, LodTensor

# The bits of the attribute op_role. An op with none of these belongs to the forward pass.
_BACKWARD, _UPDATE, _ONCE = 1, 2, 16


@attrs.define
class _MicroBatch:
    """What each one has for itself: all the variables that are not persistable, and its forward ops."""

    variables: dict[str, Content]
    mentions: dict[str, list[Forward]] = attrs.field(factory=lambda: collections.defaultdict(list))


def run_in_micro_batches(scope: RootScope, feeds: Mapping[str, LodTensor], count: int) -> None:
    ops = [(index, op) for index, op in enumerate(scope.block.ops) if op.type not in INTERFACE]
    if not any(_role(op) == _ONCE and MERGED in name for _, op in ops for xs in op.outputs.values() for name in xs):
        raise IrtoolError("only a stage of Fleet's pipeline takes micro-batches; give each as a step of its own")
    if divided := [name for name, feed in feeds.items() if feed.levels or not feed.data.rank]:
        raise IrtoolError(f"the input '{divided[0]}' has no rows that can be divided into micro-batches")
    parts = {name: pd.split_with_num(feed.data, 0, num=count) for name, feed in feeds.items()}
    batches = [_MicroBatch({name: LodTensor(parts[name][place]) for name in feeds}) for place in range(count)]

    forward = [(index, op) for index, op in ops if not _role(op) & (_BACKWARD | _UPDATE)]
    _run(scope, batches[0], forward)
    for batch in batches[1:]:
        _run(scope, batch, [(index, op) for index, op in forward if _role(op) != _ONCE])
    computed = [dict(batch.variables) for batch in batches]
    for batch in batches:
        _run(scope, batch, [(index, op) for index, op in ops if _role(op) & (_BACKWARD | _UPDATE) == _BACKWARD])
    _run(scope, batches[-1], [(index, op) for index, op in ops if _role(op) & _UPDATE])

    current_builder().location = None
    scope.written |= batches[-1].variables | _joined(computed) | dict(feeds)


def _role(op: OpDesc) -> int:
    return int(op.attributes["op_role"].value) if "op_role" in op.attributes else 0


def _run(scope: RootScope, batch: _MicroBatch, ops: Sequence[tuple[int, OpDesc]]) -> None:
    scope.written |= batch.variables
    scope.mentions = batch.mentions
    for index, op in ops:
        scope.run_op(scope, op, index)
    variables = scope.block.variables
    own = [name for name in scope.written if name in variables and not variables[name].persistable]
    batch.variables = {name: scope.written.pop(name) for name in own}


def _joined(computed: Sequence[Mapping[str, Content]]) -> dict[str, Content]:
    """What fetching a variable of the forward pass gives: the mean of one float, and else all the rows."""
    joined: dict[str, Content] = {}
    for name in computed[-1]:
        contents = [each.get(name) for each in computed]
        parts = [content.data for content in contents if isinstance(content, LodTensor) and not content.levels]
        if len(parts) == len(contents):
            joined[name] = LodTensor(_join(parts))
    return joined


def _join(parts: list[Value]) -> Value:
    if parts[0].numel == 1 and parts[0].dtype in FLOATS:
        return pd.scale(pd.add_n(parts), 1 / len(parts))
    return pd.concat(parts, 0) if parts[0].rank else pd.stack(parts)
