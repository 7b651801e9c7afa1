"""What a model is made of, read without needing to translate it."""

import collections
import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path

import attrs

from . import _api
from ._files import explaining_os_errors, read_limited
from ._storage import program_file
from .ir import Block, IrtoolError, Program, TensorType, Value
from .ir.builtin import PARAMETER, YIELD
from .ir.names import SEED
from .ir.sizes import symbol
from .translator.desc import DENSE, BlockDesc, OpDesc, VarDesc, decode_attribute, dtype_of, read_program
from .translator.driver import check_supported, fed_names, fetched_names, translate, unsupported_types
from .translator.nesting import check_nesting
from .translator.scope import INTERFACE
from .translator.weights import index_weights

# None stands for a type that the file does not tell.
Types = Mapping[str, TensorType | None]


@attrs.frozen
class Node:
    """One op. It reads and writes variables by key, and `blocks` are the places of the blocks that it runs."""

    type: str
    reads: Sequence[object]
    writes: Mapping[object, str]
    blocks: Sequence[int] = ()


@attrs.define
class Outline:
    """`problem` says why the program cannot be translated, and `weights_problem` why its weights cannot be used."""

    path: Path
    inputs: Types
    outputs: Types
    parameters: Types
    blocks: Sequence[Sequence[Node]]
    sources: Sequence[Path]
    with_values: frozenset[str] = frozenset()
    unsupported: Mapping[str, int] = attrs.field(factory=dict)
    problem: str | None = None
    weights_problem: str | None = None

    @property
    def op_counts(self) -> dict[str, int]:
        counts = collections.Counter(node.type for block in self.blocks for node in block if node.type not in INTERFACE)
        return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))


def read_outline(model: Path, params: Path | None) -> Outline:
    with explaining_os_errors():
        path, blocks = program_file(model), None
        with contextlib.suppress(IrtoolError):  # it has another format, or loading will say what it is
            blocks = read_program(read_limited(path)) if path.is_file() else None  # a stream can be read only once
        return _of_legacy(path, blocks, params) if blocks else _of_program(path, _api.load(path, params=params))


def _of_legacy(path: Path, blocks: Sequence[BlockDesc], params: Path | None) -> Outline:
    variables = {name: variable for block in reversed(blocks) for name, variable in block.variables.items()}
    stored = [variable for variable in variables.values() if variable.is_stored]
    parameters = {variable.name: _declared(variable) for variable in stored}
    nodes = [[_legacy_node(op, variables) for op in block.ops] for block in blocks]
    outline = Outline(path, {}, {}, parameters, nodes, [path], unsupported=unsupported_types(blocks))
    try:
        records = index_weights(path, params, stored) if stored or params else {}
        outline.parameters = parameters | {name: record.type for name, record in records.items()}
        outline.with_values = frozenset(records)
        outline.sources = [path, *dict.fromkeys(record.path for record in records.values())]
    except IrtoolError as error:
        outline.weights_problem = str(error)
        outline.sources = [path, *([error.where] if isinstance(error.where, Path) else [])]
    try:
        outline.inputs = {name: _declared(variables.get(name)) for name in fed_names(blocks[0])}
        outline.outputs = {name: _declared(variables.get(name)) for name in fetched_names(blocks[0])}
        check_supported(blocks)
        check_nesting(blocks)
        program = translate(blocks, {}) if outline.weights_problem else _api.load(path, params=params)
        outline.inputs, outline.outputs = _types(program.inputs), _types(program.outputs)
    except IrtoolError as error:
        outline.problem = error.message if error.where == path else str(error)
    return outline


def _declared(variable: VarDesc | None) -> TensorType | None:
    if variable is not None and variable.kind == DENSE:
        with contextlib.suppress(IrtoolError):
            return TensorType(dtype_of(variable.data_type), tuple(symbol("?") if n < 0 else n for n in variable.dims))
    return None


def _legacy_node(op: OpDesc, variables: Mapping[str, VarDesc]) -> Node:
    reads, writes = ([name for names in slots.values() for name in names] for slots in (op.inputs, op.outputs))
    labels: dict[object, str] = {name: f"{name}: {_declared(variables.get(name)) or '?'}" for name in writes}
    block = None
    with contextlib.suppress(KeyError, IrtoolError):
        block = decode_attribute(op.attributes["sub_block"])
    return Node(op.type, reads, labels, [block] if isinstance(block, int) else [])


def _of_program(path: Path, program: Program) -> Outline:
    blocks: list[list[Node]] = []

    def labels(values: Sequence[Value]) -> dict[object, str]:
        return {value: f"{value.name}: {value.type}" if value.name else str(value.type) for value in values}

    def add(block: Block) -> int:
        place = len(blocks)
        blocks.append(nodes := [Node("feed", (), labels([x])) for x in block.arguments if not place])
        for op in block:
            if op.definition not in (PARAMETER, YIELD):
                writes = labels([*op.results, *(x for region in op.regions for x in region.arguments)])
                nodes.append(Node(op.name, op.reads(), writes, [add(region) for region in op.regions]))
        nodes += [Node("fetch", [x], {}) for x in block.outputs if not place]
        return place

    add(program.body)
    parameters = {name: value for name, value in (program.parameters | program.updates).items() if name != SEED}
    interface = _types(program.inputs), _types(program.outputs), _types(parameters)
    return Outline(path, *interface, blocks, program.sources, frozenset(program.weights))


def _types(values: Mapping[str, Value]) -> Types:
    return {name: value.type for name, value in values.items()}
