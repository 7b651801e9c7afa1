"""Ops that order or count elements."""

from ....ir import pd
from ....ir.types import DType
from ..legacy_op import LegacyOp, Outputs, rename, rule

for _name in "argsort", "kthvalue", "mode":
    rename(_name, getattr(pd, _name), "X", out="Out Indices")
rename("nanmedian", pd.nanmedian, "X", unused=["MedianIndex"])
rename("searchsorted", pd.searchsorted, "SortedSequence", "Values")
rename("bincount", pd.bincount, "X", "Weights?")
rename("accuracy", pd.accuracy, "Out", "Indices", "Label", out="Accuracy Correct Total")


@rule("top_k", "top_k_v2")
def top_k(op: LegacyOp) -> Outputs:
    options = {"axis": op.attr("axis", -1), "largest": op.attr("largest", True), "sorted": op.attr("sorted", True)}
    values, indices = pd.topk(op["X"], op.scalar("K", attr="k", default=1), **options)
    return {"Out": values, "Indices": indices}


@rule("unique", "unique_with_counts")
def unique(op: LegacyOp) -> Outputs:
    op.ignore("return_index", "return_inverse", "return_counts")  # an output that nothing reads is dropped anyway
    is_sorted, axis = op.attr("is_sorted", False), op.attr("axis", ())
    values, first, inverse, counts = pd.unique(
        op["X"], axis=axis if is_sorted else (), dtype=op.dtype("dtype", DType.i64), is_sorted=is_sorted
    )
    return {"Out": values, "Indices": first, "Index": inverse, "Counts": counts, "Count": counts}


@rule("unique_consecutive")
def unique_consecutive(op: LegacyOp) -> Outputs:
    op.ignore("return_inverse", "return_counts")
    dtype = DType.i64 if op.dtype("dtype") is DType.i64 else DType.i32
    return dict(zip(("Out", "Index", "Counts"), pd.unique_consecutive(op["X"], axis=op.attr("axis", ()), dtype=dtype)))


@rule("cummax", "cummin")
def running_extreme(op: LegacyOp) -> Outputs:
    values, indices = getattr(pd, op.type)(op["x"], axis=op.attr("axis", -1), dtype=op.dtype("dtype", DType.i64))
    return {"out": values, "indices": indices}


@rule("histogram")
def histogram(op: LegacyOp) -> Outputs:
    op.expect("density", False, "only counts are")
    return {"Out": pd.histogram(op["X"], bins=op.attr("bins", 100), min=op.attr("min", 0), max=op.attr("max", 0))}
