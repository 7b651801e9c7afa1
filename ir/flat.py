"""A block as nested tuples, for copying and pickling. Following its linked ops would overflow the stack."""

from typing import Any, TypeAlias

import attrs

from .core import Block, Op, Value, map_arguments
from .errors import IrtoolError

FlatBlock: TypeAlias = tuple[list[Any], list[Any]]


@attrs.frozen
class _Use:
    """The value that was defined in this place."""

    place: int


def flatten(block: Block, uses: dict[Value, _Use] | None = None) -> FlatBlock:
    known = {} if uses is None else uses

    def define(values: tuple[Value, ...]) -> list[Any]:
        for value in values:
            known[value] = _Use(len(known))
        return [(value.type, value.contents, value.name) for value in values]

    arguments, ops = define(block.arguments), []
    for op in block:
        if undefined := [value for value in op.operands if value not in known]:
            raise IrtoolError(f"{op.name} uses {undefined[0]} where it is not defined", op.location)
        given = map_arguments(op.arguments, lambda leaf: known[leaf] if isinstance(leaf, Value) else leaf)
        regions = [flatten(region, known) for region in op.regions]
        ops.append((op.definition, given, regions, op.location, op.symbols, define(op.results)))
    return arguments, ops


def unflatten(flat: FlatBlock, values: list[Value] | None = None) -> Block:
    known = [] if values is None else values
    block = Block(Value(type, contents=contents, name=name) for type, contents, name in flat[0])
    known.extend(block.arguments)
    for definition, given, regions, location, symbols, results in flat[1]:
        arguments = map_arguments(given, lambda leaf: known[leaf.place] if isinstance(leaf, _Use) else leaf)
        if len(arguments) < len(definition.parameters):  # it was pickled before the op gained a parameter
            arguments = definition.bind((), arguments)
        inner = [unflatten(region, known) for region in regions]
        block.insert(op := Op(definition, arguments, [type for type, _, _ in results], inner, location, symbols))
        for result, (_, contents, name) in zip(op.results, results):
            result.contents, result.name = contents, name
        known.extend(op.results)
    return block
