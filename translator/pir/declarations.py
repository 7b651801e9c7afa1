"""What a Paddle 3 program declares of its inputs."""

import json
from pathlib import Path

from ...ir.errors import IrtoolError
from ...ir.rebuild import OpenShapes
from ...ir.verifier import MALFORMED
from ..declarations import overridden
from .reader import input_ops, main_block


def with_shapes(path: Path, data: bytes, shapes: OpenShapes) -> bytes:
    """The program's text, with other fixed sizes for these inputs."""
    try:
        block = main_block(data)
        for name, op in input_ops(block):
            if name in shapes:
                type_fields = op["O"][0]["TT"]["D"]
                type_fields[1] = overridden(type_fields[1], shapes[name])
    except IrtoolError as error:
        raise error.at(path) from error.__cause__
    except MALFORMED as error:
        raise IrtoolError(f"an input of the Paddle 3 program is damaged ({error!r})", path) from error
    document = json.loads(data)
    document["program"]["regions"][0]["blocks"] = [block]
    return json.dumps(document).encode()


def inputs_in_op_order(data: bytes) -> list[str]:
    block = main_block(data)
    names = {id(op): name for name, op in input_ops(block)}
    return list(dict.fromkeys(names[id(op)] for op in block["ops"] if id(op) in names))
