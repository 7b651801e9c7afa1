"""An assertion raises a flag, as a bad index does, so that the host need not wait for it."""

from ....ir import pd
from ....ir.core import Op
from ....ir.types import DType
from ...runtime.kernel import Axis, Tiles
from ..planning.planner import Planner
from ..templates.whole import whole_kernel
from .table import CLAIMS

_BODY = """
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    fails = tl.load(condition + i, mask=i < count, other=1) == 0
    tl.store(flag + tl.zeros([BLOCK], tl.int32), 1, mask=fails)
"""
_KERNEL = whole_kernel(
    "check",
    _BODY,
    (Axis("BLOCK"),),
    [Tiles((128,))],
    reads={"condition": DType.bool},
    writes={"flag": DType.i32},
    sizes=["count"],
)


@CLAIMS.runs(pd.assert_)
def _assert(planner: Planner, op: Op) -> None:
    count, flag = op["cond"].numel, planner.flags([(op.where, op["message"])])
    planner.launch(_KERNEL, [planner.memory.span(op["cond"]), flag], [count], [count])
