"""Loads a legacy model: its program, and the weights beside it."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path

from ...ir.bulk import in_bulk
from ...ir.errors import IrtoolError
from ...ir.names import SEED
from ...ir.program import Program
from ...ir.rebuild import OpenShapes
from ..declarations import AS_DECLARED, Feeding, overridden
from ..files.checkpoints import is_checkpoint, seed_in
from ..files.desc import DENSE, BlockDesc, read_program, read_stored_variables, stored_variables
from ..files.weights import Params, index_weights, usual_places, weights_of
from .driver import check_supported, fed_names, translate
from .forward_part import forward_part, mentioned
from .nesting import check_nesting
from .overwritten_inputs import with_lost_sizes_unknown


@in_bulk()
def load_legacy(model: Path, data: bytes, params: Params, feeding: Feeding = AS_DECLARED) -> Program:
    try:
        blocks = read_program(data)
        check_nesting(blocks)
        if feeding.exported:
            blocks = forward_part(blocks, feeding.exported)
        check_supported(blocks)
        _declare_levels(blocks[0], feeding.lod_levels)
        _forget_stale_shapes(blocks)
        stored = stored_variables(blocks)
        if feeding.exported and isinstance(params, Path) and is_checkpoint(params):
            stored = mentioned(stored, blocks)  # the optimiser's state is then neither read nor checked
        if other := [variable.name for variable in stored if variable.kind != DENSE]:
            raise IrtoolError(f"the weight '{other[0]}' is not a dense tensor")
        records = index_weights(model, params, stored, read_stored_variables) if stored or params else {}
        types = {name: record.type for name, record in records.items()}
        translated = functools.partial(translate, stored=types, micro_batches=feeding.micro_batches)
        blocks = with_lost_sizes_unknown(blocks, translated)
        if feeding.shapes:
            _declare_shapes(blocks[0], feeding.shapes)
        program = translated(blocks)
    except IrtoolError as error:
        raise error.at(model) from error.__cause__
    looked_for = ", ".join(path.name for path in usual_places(model))
    hint = f"found none of {looked_for} or a file for each variable beside {model}; name the weights with --params"
    program.weights = weights_of(records, hint)
    if SEED in program.parameters:
        program.weights[SEED] = seed_in(params if isinstance(params, Path) else None)
    program.sources = (model, *dict.fromkeys(record.path for record in records.values()))
    return program


def _forget_stale_shapes(blocks: Sequence[BlockDesc]) -> None:
    """The inference optimiser rewrites some weights, and leaves their declarations wrong."""
    ranks: dict[str, int] = {}
    for op in (op for block in blocks for op in block.ops):
        if op.type == "multihead_matmul":
            ranks |= dict.fromkeys(op.inputs.get("W", ()), 3) | dict.fromkeys(op.inputs.get("Bias", ()), 2)
        elif op.type == "fc" and "padding_weights" in op.attributes and op.attributes["padding_weights"].value:
            ranks |= dict.fromkeys(op.inputs.get("W", ()), 2)
    for block in blocks:
        for name in ranks.keys() & block.variables.keys():
            variable = block.variables[name]
            if variable.is_stored and variable.dims:
                block.variables[name] = variable._replace(dims=(-1,) * ranks[name])


def _declare_shapes(block: BlockDesc, shapes: OpenShapes) -> None:
    for name in shapes.keys() & block.variables.keys() & set(fed_names(block)):
        variable = block.variables[name]
        block.variables[name] = variable._replace(dims=overridden(variable.dims, shapes[name]))


def _declare_levels(block: BlockDesc, lod_levels: Mapping[str, int]) -> None:
    """Paddle uses the offsets that are fed, however few levels the variable declares."""
    for name in lod_levels.keys() & block.variables.keys():
        variable = block.variables[name]
        block.variables[name] = variable._replace(lod_level=max(variable.lod_level, lod_levels[name]))
