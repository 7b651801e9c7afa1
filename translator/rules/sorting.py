"""Ops that order elements."""

from ...ir import pd
from ..legacy_op import LegacyOp, Outputs, rename, rule

rename("argsort", pd.argsort, "X", out="Out Indices")


@rule("top_k", "top_k_v2")
def top_k(op: LegacyOp) -> Outputs:
    options = {"axis": op.attr("axis", -1), "largest": op.attr("largest", True), "sorted": op.attr("sorted", True)}
    values, indices = pd.topk(op["X"], op.scalar("K", attr="k", default=1), **options)
    return {"Out": values, "Indices": indices}
