"""Overrides the shapes that a Paddle file declares for its inputs.

This comes before translation, because a rule builds the sizes that it knows into the attributes of its ops.
"""

import json
from collections.abc import Sequence

from ..ir.errors import IrtoolError
from ..ir.rebuild import OpenShapes
from ..ir.verifier import MALFORMED
from .files.desc import BlockDesc

_UNKNOWN = -1


def redeclare_legacy(block: BlockDesc, inputs: Sequence[str], shapes: OpenShapes) -> None:
    for name in shapes.keys() & block.variables.keys() & set(inputs):
        variable = block.variables[name]
        block.variables[name] = variable._replace(dims=_overridden(variable.dims, shapes[name]))


def redeclared_pir(data: bytes, shapes: OpenShapes) -> bytes:
    from .pir.reader import input_ops, main_block

    block = main_block(data)
    try:
        for name, op in input_ops(block):
            if name in shapes:
                type_fields = op["O"][0]["TT"]["D"]
                type_fields[1] = _overridden(type_fields[1], shapes[name])
    except MALFORMED as error:
        raise IrtoolError(f"the Paddle 3 program is damaged ({type(error).__name__}: {error})") from error
    document = json.loads(data)
    document["program"]["regions"][0]["blocks"] = [block]
    return json.dumps(document).encode()


def _overridden(declared: Sequence[int], given: Sequence[int | None]) -> tuple[int, ...]:
    """A size that is declared unknown stays so. Pinning it is a later step, which works on a program of any format."""
    if len(declared) != len(given):
        return tuple(_UNKNOWN if size is None else size for size in given)
    return tuple(_UNKNOWN if old < 0 or size is None else size for old, size in zip(declared, given))
