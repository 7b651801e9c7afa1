"""Cuts a startup program down to what is still wanted: some variables, or only a part of each."""

from collections.abc import Collection, Mapping, Sequence

from ...ir import prim
from ...ir.builtin import SET_PARAMETER, parameter, set_parameter
from ...ir.core import Op, Value, map_arguments
from ...ir.opdef import Family, current_builder
from ...ir.program import Program
from ...ir.rebuild import rebuild
from ..manager import register_pass
from ..optimise.cleanup import eliminate_dead_code
from ..optimise.decompose import decompose

Window = tuple[range, ...]


@register_pass("lazy-init")
def lazy_init(program: Program) -> None:
    """Remove from a startup program the initialiser of each variable that its weights already give a value."""
    for op in program.body:
        if op.definition is SET_PARAMETER and op["name"] in program.weights:
            value, name = op["value"], op["name"]
            op.erase()
            if value.op is not None and value.name == name:  # another variable may start as a copy of this one
                with program.builder(before=value.op):
                    value.replace_with(parameter(name, value.type))
    eliminate_dead_code(program)


def startup_of(program: Program, names: Collection[str]) -> Program:
    """A new program with only what initialises these variables."""
    needed = {op for op in program.body if op.definition is SET_PARAMETER and op["name"] in names}
    needed.update(op for op in program.body if op.symbols)
    pending = list(needed)
    while pending:
        sources = {value.op for value in pending.pop().reads() if value.op} - needed
        needed |= sources
        pending += sources
    return rebuild(program, only=lambda op: op in needed or op.block is not program.body)


def drop_communication(program: Program) -> None:
    """For a process that is alone: what would be broadcast is its own draw, and there is nobody to wait for."""
    for op in program.body:
        if op.definition is prim.from_root:
            op["x"].name = op.result.name
            op.result.replace_with(op["x"])
            op.erase()
        elif op.definition is prim.all_reduce and not any(result.users for result in op.results):
            op.erase()


def split_at_collectives(program: Program) -> tuple[Program, Program]:
    """What a rank does alone, and the rest. The first sets a variable for each of its values that the second reads."""
    shared: dict[Op | None, None] = {}
    for op in program.body:
        is_talking = any(each.definition.family is Family.COLLECTIVE for region in op.regions for each in region.walk())
        if is_talking or op.definition.family is Family.COLLECTIVE or any(x.op in shared for x in op.reads()):
            shared[op] = None
    crossing = dict.fromkeys(x for op in shared if op for x in op.reads() if x.op not in shared)
    with program.builder(before=program.body.terminator):
        for place, x in enumerate(crossing):
            set_parameter(x, f"@HANDED{place}@")
    alone = rebuild(program, only=lambda op: op not in shared)
    with program.builder(before=program.body.first):
        for place, x in enumerate(crossing):
            x.replace_with(parameter(f"@HANDED{place}@", x.type))
    for op in program.body:
        if op.definition is SET_PARAMETER and op not in shared:
            op.erase()
    eliminate_dead_code(program)
    return alone, program


def output_windows(program: Program, windows: Mapping[str, Window]) -> None:
    """Make a startup program output these parts of its variables, and compute no more than that."""
    decompose(program)
    values = program.updates
    with program.builder(before=program.body.terminator):
        program.set_outputs({name: _Windows().of(values[name], window) for name, window in windows.items()})
    for op in program.body:
        if op.definition is SET_PARAMETER:
            op.erase()
    eliminate_dead_code(program)


class _Windows:
    def __init__(self) -> None:
        self._known: dict[tuple[Value, Window], Value] = {}

    def of(self, value: Value, window: Sequence[range]) -> Value:
        if (key := (value, tuple(window))) not in self._known:
            is_whole = all(part == range(prim.static(n, "a variable's shape")) for part, n in zip(window, value.shape))
            self._known[key] = value if is_whole else self._build(*key)
        return self._known[key]

    def _build(self, value: Value, window: Window) -> Value:
        op, shape = value.op, tuple(map(len, window))

        def operand(x: object) -> object:
            if not isinstance(x, Value):
                return x
            return self.of(
                x, [part if size != 1 else range(1) for part, size in zip(window[value.rank - x.rank :], x.shape)]
            )

        if op and op.definition is prim.full:
            return prim.full(op["value"], shape=shape, dtype=value.dtype)
        if op and op.definition is prim.iota:
            return prim.add(prim.iota(shape=shape, axis=op["axis"], dtype=value.dtype), window[op["axis"]].start)
        if op and 0 not in shape and (op.definition is prim.broadcast or op.definition.family is Family.POINTWISE):
            arguments = map_arguments(op.arguments, operand) | ({"shape": shape} if "shape" in op.arguments else {})
            result: Value = current_builder().apply(op.definition, arguments)
            return result
        for axis, part in enumerate(window):
            value = prim.slice(value, axis=axis, start=part.start, size=len(part))
        return value
