"""Ops that select elements."""

from ...ir import pd
from ...ir.errors import IrtoolError
from ...ir.prim import Ints
from ...ir.types import DType
from ..legacy_op import LegacyOp, Outputs, rename, rule
from .creation import listed_values

# How an embedding table is stored and trained.
_TABLE_HINTS = """is_sparse is_distributed remote_prefetch trainer_id epmap height_sections table_names grad_inplace
    slot entry entry_config table_class""".split()

rename("gather_nd", pd.gather_nd, "X", "Index")
rename("index_select", pd.index_select, "X", "Index", axis="dim")
rename("index_sample", pd.index_sample, "X", "Index")
rename("take_along_axis", pd.take_along_axis, "Input", "Index", out="Result", axis="Axis")
rename("lookup_table_v2", pd.embedding, "Ids", "W", ignore=_TABLE_HINTS)
rename("where_index", pd.nonzero, "Condition")
rename("masked_select", pd.masked_select, "X", "Mask", out="Y")


def _bounds(op: LegacyOp, name: str) -> Ints:
    return op.ints(f"{name.title()}Tensor", f"{name.title()}TensorList", attr=name)


@rule("slice", "strided_slice")
def sliced(op: LegacyOp) -> Outputs:
    op.ignore("infer_flags")
    x, starts, ends = op["Input"], _bounds(op, "starts"), _bounds(op, "ends")
    axes = {"axes": op.attr("axes"), "decrease_axis": op.attr("decrease_axis", ())}
    if op.type == "slice":
        return {"Out": pd.slice(x, starts, ends, **axes)}
    return {"Out": pd.strided_slice(x, starts, ends, _bounds(op, "strides"), **axes)}


@rule("gather")
def gather(op: LegacyOp) -> Outputs:
    op.ignore("overwrite")  # concerns the gradient
    return {"Out": pd.gather(op["X"], op["Index"], op.scalar("Axis", attr="axis", default=0))}


@rule("lookup_table")
def lookup_table(op: LegacyOp) -> Outputs:
    op.ignore(*_TABLE_HINTS)
    if op["Ids"].shape[-1:] != (1,):
        raise IrtoolError(f"the ids must end in an axis of size 1, but are {op['Ids'].type}")
    return {"Out": pd.embedding(pd.squeeze(op["Ids"], [-1]), op["W"], padding_idx=op.attr("padding_idx", -1))}


@rule("one_hot_v2")
def one_hot_v2(op: LegacyOp) -> Outputs:
    op.ignore("allow_out_of_range")  # Paddle 2.6 refuses such an index either way
    encoded = pd.one_hot(op["X"], op.scalar("depth_tensor", attr="depth"))
    if (dtype := op.dtype("dtype", DType.f32)) is not DType.f32:
        raise IrtoolError(f"dtype={dtype} is not supported")
    return {"Out": encoded}


@rule("tril_triu")
def tril_triu(op: LegacyOp) -> Outputs:
    return {"Out": (pd.tril if op.attr("lower", False) else pd.triu)(op["X"], diagonal=op.attr("diagonal", 0))}


@rule("set_value")
def set_value(op: LegacyOp) -> Outputs:
    op.ignore("dtype")  # always that of the input
    x, tensor, axes = op["Input"], op.optional("ValueTensor"), op.attr("axes")
    starts, ends = (op.ints(f"{name.title()}TensorList", attr=name, default=()) for name in ("starts", "ends"))
    steps = op.ints("StepsTensorList", attr="steps", default=()) or (1,) * len(axes)
    options = {"axes": axes, "decrease_axes": op.attr("decrease_axes", ()), "none_axes": op.attr("none_axes", ())}
    shape, values = op.attr("shape", ()), listed_values(op)
    if tensor is None:
        return {"Out": pd.set_value(x, starts, ends, steps, shape=shape, values=values, **options)}
    return {"Out": pd.set_value_with_tensor(x, tensor, starts, ends, steps, **options)}
