"""The two ways in which Paddle 1 runs a block for each step of a sequence: StaticRNN and DynamicRNN."""

from ....ir import pd
from ....ir.builtin import scan
from ....ir.core import Value
from ....ir.errors import IrtoolError
from ....ir.internal_ops import without_lod
from ..legacy_op import LegacyOp, Outputs, rename, rule
from ..stacks import Stack
from ..variables import LodTensor, StackedArray
from .sequences import divided, only_lod

rename("max_sequence_len", pd.max_sequence_len, "RankTable")
rename("rnn_memory_helper", pd.assign, "X", ignore=["dtype"])


@rule("recurrent", kept=["step_scopes"])
def recurrent(op: LegacyOp) -> Outputs:
    """Inside the block, the names of the inputs and of the outputs stand for one step of each."""
    op.ignore("parameters", "has_states", "is_train", "skip_eager_deletion_vars")
    taken, given = (*op.attr("ex_states"), *op.names("inputs")), (*op.attr("states"), *op.output_names("outputs"))
    states, block = op.inputs("initial_states"), op.attr("sub_block")

    def step(*values: Value) -> list[Value]:
        inner = op.scope.inner(block, dict(zip(taken, map(LodTensor, values), strict=True)))
        if outer := sorted(inner.outer_writes().keys() - {*taken, *given}):
            raise IrtoolError(f"a step that writes the outer variable '{outer[0]}' is not supported")
        return [inner.read(name) for name in given]

    return {"outputs": scan(states, op.inputs("inputs"), step, reverse=op.attr("reverse", False))[len(states) :]}


@rule("lod_rank_table")
def lod_rank_table(op: LegacyOp) -> Outputs:
    op.expect("level", 0, "DynamicRNN ranks only the outermost sequences")
    op.lod("X")
    return {"Out": LodTensor(pd.lod_rank_table(op.tensor("X").levels[0]))}


@rule("lod_tensor_to_array")
def lod_tensor_to_array(op: LegacyOp) -> Outputs:
    steps, counts = pd.lod_tensor_to_array(op["X"], only_lod(op, "X"), op["RankTable"])
    return {"Out": StackedArray(Stack(steps, {0: counts}))}


@rule("array_to_lod_tensor")
def array_to_lod_tensor(op: LegacyOp) -> Outputs:
    array = op.array("X").stacked()
    if array.levels:
        raise IrtoolError("steps that are themselves divided into sequences are not supported")
    return {"Out": divided(*pd.array_to_lod_tensor(array.data.trimmed(but=0), op["RankTable"]))}


def _rows_and_offsets(op: LegacyOp) -> tuple[Value, Value | None]:
    return (op["X"], only_lod(op, "X")) if op.tensor("X").levels else (without_lod(op["X"]), None)


@rule("reorder_lod_tensor_by_rank")
def reorder_lod_tensor_by_rank(op: LegacyOp) -> Outputs:
    x, offsets = _rows_and_offsets(op)
    rows, *levels = pd.reorder_lod_tensor_by_rank(x, op["RankTable"], offsets)
    return {"Out": LodTensor(rows, tuple(levels))}


@rule("shrink_rnn_memory")
def shrink_rnn_memory(op: LegacyOp) -> Outputs:
    x, offsets = _rows_and_offsets(op)
    rows, *levels = pd.shrink_rnn_memory(x, op["RankTable"], op["I"], offsets)
    return {"Out": LodTensor(rows, tuple(levels))}
