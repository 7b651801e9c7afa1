"""Programs that take their batches from a py_reader. What the reader would yield is fed instead."""

from ....ir.errors import IrtoolError
from ..legacy_op import LegacyOp, Outputs, rule


@rule("create_py_reader", "create_double_buffer_reader")
def create_reader(op: LegacyOp) -> Outputs:
    op.ignore(*op.desc.inputs, *op.desc.attributes)
    return {"Out": None}


@rule("read")
def read(op: LegacyOp) -> Outputs:
    """Its variables are inputs of the program, and so hold their batch already."""
    op.ignore("Reader", "drop_last", "infer_out", "throw_eof_exp")
    if op.scope is not op.scope.root:
        raise IrtoolError("a branch or a loop cannot read a batch; read it before, or feed it")
    ops = op.scope.block.ops
    earlier = ops[: next(index for index, each in enumerate(ops) if each is op.desc)]
    written = {name for each in earlier if each.type != "feed" for names in each.outputs.values() for name in names}
    if twice := written.intersection(op.output_names("Out")):
        raise IrtoolError(f"'{min(twice)}' is written before it is read from the reader, so no one input can feed it")
    return {"Out": None}
