"""Reductions, scans and matrix products."""

from typing import Any

from ...ir import pd
from ...ir.core import Value
from ...ir.errors import IrtoolError
from ...ir.opdef import OpDef
from ...ir.types import DType
from ..legacy_op import LegacyOp, Outputs, rename, rule

rename("mean", pd.mean, "X")
rename("p_norm", pd.p_norm, "X", ignore=["epsilon"])
rename("cumsum", pd.cumsum, "X")
rename("cumprod", pd.cumprod, "X")
rename("matmul_v2", pd.matmul, "X", "Y", transpose_x="trans_x", transpose_y="trans_y")
rename("bmm", pd.matmul, "X", "Y")
rename("dot", pd.dot, "X", "Y")


def _reduction(type: str, definition: OpDef[..., Value], axis: str = "dim", keepdim: str = "keep_dim") -> None:
    @rule(type)
    def build(op: LegacyOp) -> Outputs:
        op.ignore("in_dtype")
        axes, dtype = op.ints("AxisTensor", "AxisTensorList", attr=axis, default=(0,)), op.dtype("out_dtype")
        options: dict[str, Any] = {
            "axis": () if op.attr("reduce_all", False) else axes,
            "keepdim": op.attr(keepdim, False),
        }
        if "dtype" in definition.parameters:
            options["dtype"] = dtype
        elif dtype not in (None, op["X"].dtype):
            raise IrtoolError(f"out_dtype={dtype} is not supported")
        return {"Out": definition(op["X"], **options)}


for _name in "sum mean prod max min any all".split():
    _reduction(f"reduce_{_name}", getattr(pd, _name))
_reduction("reduce_amax", pd.max)
_reduction("reduce_amin", pd.min)
_reduction("frobenius_norm", pd.frobenius_norm)
_reduction("logsumexp", pd.logsumexp, "axis", "keepdim")


@rule("arg_max", "arg_min")
def arg_extreme(op: LegacyOp) -> Outputs:
    build = pd.argmax if op.type == "arg_max" else pd.argmin
    keepdims, flatten = op.attr("keepdims", False), op.attr("flatten", False)
    return {
        "Out": build(op["X"], op.attr("axis"), keepdims=keepdims, flatten=flatten, dtype=op.dtype("dtype", DType.i64))
    }


@rule("matmul")
def matmul(op: LegacyOp) -> Outputs:
    op.expect("head_number", 1, "it exists only in builds with MKL")
    transpose_x, transpose_y = op.attr("transpose_X", False), op.attr("transpose_Y", False)
    x, y = op["X"], op["Y"]
    # Unlike matmul_v2, this op makes a vector a matrix before it transposes it.
    x = pd.unsqueeze(x, [0]) if x.rank == 1 and transpose_x else x
    y = pd.unsqueeze(y, [1]) if y.rank == 1 and transpose_y else y
    result = pd.matmul(x, y, transpose_x=transpose_x, transpose_y=transpose_y)
    alpha = op.attr("alpha", 1.0)
    return {"Out": result if alpha == 1 else pd.scale(result, alpha)}


@rule("mul")
def mul(op: LegacyOp) -> Outputs:
    """Each operand is a matrix whose rows are its first few axes."""
    x, y, x_rows, y_rows = op["X"], op["Y"], op.attr("x_num_col_dims", 1), op.attr("y_num_col_dims", 1)
    if not (0 < x_rows < x.rank and 0 < y_rows < y.rank):
        raise IrtoolError(f"cannot view {x.type} and {y.type} as matrices with rows of {x_rows} and {y_rows} axes")
    columns = y.shape[y_rows:]
    x = pd.flatten(x, start_axis=x_rows, stop_axis=-1) if x.rank > x_rows + 1 else x
    y = pd.flatten(y, start_axis=y_rows, stop_axis=-1) if len(columns) > 1 else y
    y = pd.flatten(y, start_axis=0, stop_axis=-2) if y_rows > 1 else y
    result = pd.matmul(x, y)
    return {"Out": pd.reshape(result, (0,) * x_rows + columns) if len(columns) > 1 else result}
