"""Fused buffers. `coalesce_tensor` makes variables views of one flat tensor, so an op on that is an op on them all.

The flat tensor is never built. It has gaps between its members, so an op that depends on where they lie is refused.
"""

import itertools
from collections.abc import Iterator, Mapping

from ...ir.errors import IrtoolError
from ..files.desc import BlockDesc, OpDesc
from .scope import Scope

# These only put ops in order.
WAITS = ("c_sync_calc_stream", "c_sync_comm_stream", "c_wait_compute", "c_wait_comm", "barrier", "depend", "nop")
_BROADCASTS = ("c_broadcast", "broadcast")
# The first letters of the ops that can take the members as a list.
_OF_LISTS = ("c_allreduce_", "c_reduce_", "all_reduce", *_BROADCASTS, "check_finite_and_unscale", "update_loss_scaling")
_BY_ELEMENT = ("scale", "cast", "assign", "sum", "elementwise_add", "elementwise_mul", "elementwise_div")
_DATA = ("X", "x")
_RESULTS = ("Out", "out")


def only_orders(op: OpDesc) -> bool:
    """Whether it neither reads a value nor writes one. The outputs of a nop are what must wait for its inputs."""
    return op.type == "nop" or (op.type in WAITS and op.inputs.get("X") == op.outputs.get("Out"))


def unfused(scope: Scope, desc: OpDesc) -> Iterator[OpDesc]:
    """The ops that do to the members of a buffer what this one does to the buffer. Any other op is itself."""
    buffers = scope.root.buffers
    named = [name for slots in (desc.inputs, desc.outputs) for names in slots.values() for name in names]
    fused = [name for name in named if name in buffers]
    if not fused or desc.type in (*WAITS, "coalesce_tensor") or "sub_block" in desc.attributes:
        yield desc
        return
    data = [name for slot in _DATA for name in desc.inputs.get(slot, ())]
    results = [name for slot in _RESULTS for name in desc.outputs.get(slot, ())]
    is_known = desc.type.startswith(_OF_LISTS) or desc.type in _BY_ELEMENT
    if not is_known or not buffers.keys() & data:
        raise IrtoolError(f"'{fused[0]}' is a fused buffer, which this op cannot take apart")
    for source, result in zip(data, results):
        if source in buffers and result not in buffers:
            _declare_like(scope, result, len(buffers[source]))
    if desc.type not in _BY_ELEMENT:
        yield _renamed(desc, buffers)
        return
    involved = {name: buffers[name] for name in named if name in buffers}
    # A single number meets every element alike, wherever that lies.
    operands = [name for name in desc.inputs.get("Y", ()) if name in buffers or not _is_one_number(scope, name)]
    is_all_fused = involved.keys() >= {*data, *operands, *results}
    if not is_all_fused or len({len(members) for members in involved.values()}) > 1:
        raise IrtoolError(f"the fused buffer '{fused[0]}' meets a tensor that is not laid out as it is")
    for members in zip(*involved.values()):
        yield _renamed(desc, {name: [member] for name, member in zip(involved, members)})


def _is_one_number(scope: Scope, name: str) -> bool:
    return all(size == 1 for size in scope.declared(name).dims)


def _declare_like(scope: Scope, name: str, count: int) -> None:
    """What is computed from a buffer is a buffer too, whose members have no names of their own."""
    variable = scope.declared(name)
    members = scope.root.buffers[name] = [f"{name}@MEMBER{place}" for place in range(count)]
    for member in members:
        scope.block.variables[member] = variable._replace(name=member, persistable=False)


def _renamed(desc: OpDesc, members: Mapping[str, list[str]]) -> OpDesc:
    inputs, outputs = (
        {slot: [each for name in names for each in members.get(name, [name])] for slot, names in slots.items()}
        for slots in (desc.inputs, desc.outputs)
    )
    return desc._replace(inputs=inputs, outputs=outputs)


def buffers_of_startup(block: BlockDesc) -> dict[str, list[str]]:
    """The parameters that a startup program fused. Its main program only broadcasts the buffer, and then has the
    members wait for that.
    """
    buffers = {}
    for op, following in itertools.pairwise(block.ops):
        if op.type in _BROADCASTS and following.type in ("nop", "depend"):
            awaited = following.inputs.get("X" if following.type == "nop" else "Dep", [])
            if len(awaited) == 1 and [awaited] == list(op.outputs.values()) and _is_only_sent(block, awaited[0]):
                buffers[awaited[0]] = following.outputs.get("Out", [])
    return buffers


def _is_only_sent(block: BlockDesc, name: str) -> bool:
    readers = {op.type for op in block.ops if any(name in names for names in op.inputs.values())}
    return name in block.variables and block.variables[name].persistable and readers <= {*WAITS, *_BROADCASTS}
