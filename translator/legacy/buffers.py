"""Fused buffers. `coalesce_tensor` makes variables views of one flat tensor, so an op on that is an op on them all.

The flat tensor is never built. It has gaps between its members, so an op that depends on where they lie is refused.
"""

from collections.abc import Iterator, Mapping

from ...ir.errors import IrtoolError
from ..files.desc import OpDesc
from .legacy_op import LegacyOp
from .scope import Scope

# These only put ops in order.
WAITS = ("c_sync_calc_stream", "c_sync_comm_stream", "c_wait_compute", "c_wait_comm", "barrier", "depend", "nop")
_OF_LISTS = (
    "c_allreduce_", "c_reduce_", "all_reduce", "c_broadcast", "broadcast", "check_finite_and_unscale",
    "update_loss_scaling",
)  # fmt: skip
_BY_ELEMENT = ("scale", "cast", "assign", "sum", "elementwise_add", "elementwise_mul", "elementwise_div")
_DATA = ("X", "x")
_RESULTS = ("Out", "out")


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
    if len({len(members) for members in involved.values()}) > 1 or not involved.keys() >= {*data, *results}:
        raise IrtoolError(f"the fused buffer '{fused[0]}' meets a tensor that is not laid out as it is")
    for members in zip(*involved.values()):
        yield _renamed(desc, {name: [member] for name, member in zip(involved, members)})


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


def refuse_buffer_of_startup(op: LegacyOp) -> None:
    """A main program does not say what is in such a buffer. It only waits for it, and hands it to a collective."""
    for name in (name for slot in _DATA for name in op.desc.inputs.get(slot, ())):
        if name in op.scope.root.awaited and op.scope.declared(name).persistable:
            readers = (each.type for each in op.scope.block.ops if any(name in xs for xs in each.inputs.values()))
            if all(type in WAITS or type == op.type for type in readers):
                raise IrtoolError(f"'{name}' is a buffer that the startup program fused, which is not supported")
