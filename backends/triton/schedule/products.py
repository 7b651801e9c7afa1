"""Matrix products and convolutions, seen as batches of products of two matrices."""

import math

from ....ir import prim
from ....ir.core import Op, Value
from ....ir.sizes import Size, product
from ...runtime.kernel import Work
from .sizing import SizeFacts

# A group with no more input channels would leave most of a tensor-core tile empty.
_NARROW_GROUP = 4


def is_narrow(op: Op) -> bool:
    """Whether it is a depthwise convolution, or nearly one. Such an op is a loop over its taps, and no product."""
    return op.definition is prim.conv and op["groups"] > 1 and op["weight"].shape[-1] <= _NARROW_GROUP


def is_by_matrix(op: Op) -> bool:
    """Whether it multiplies each row of its `x`, once, by one matrix."""
    if op.definition is prim.matmul:
        return bool(op["y"].rank == 2)
    if op.definition is not prim.conv or op["groups"] != 1 or op["x"].shape[:-1] != op.result.shape[:-1]:
        return False
    steps = (*op["weight"].shape[1:-1], *op["strides"], *op["spread"])
    return all(step == 1 for step in steps) and all(padding == 0 for padding in op["padding"])


def multiplied(op: Op) -> tuple[Value, ...]:
    """The operands of a contraction that tensor cores read, which the masks of attention are not."""
    return op.operands[: 3 if op.definition is prim.attention else 2]


def product_work(op: Op, unit: str, facts: SizeFacts, depthwise: Op | None = None) -> Work:
    """The work of a product, whose left side may be computed by a `depthwise` convolution."""
    batch, rows, columns, depth = facts.cases(product_extents(op, facts))[0]
    (stored,) = facts.cases([(depthwise or op)["x"].numel])[0]
    taps = taps_of(depthwise) if depthwise else 0
    return Work(unit, 2 + 2 * taps / columns, taps, footprint=stored / (batch * rows * depth))


def taps_of(conv: Op) -> int:
    """How many elements it reads for each that it computes."""
    return math.prod(conv["weight"].shape[1:])


def product_extents(op: Op, facts: SizeFacts) -> tuple[Size, Size, Size, Size]:
    """The number of batches, and the rows, the columns and the depth of each."""
    if op.definition is prim.conv:
        filters, *depth = op["weight"].shape
        return op["groups"], product(facts.shape(op.result)[:-1]), filters // op["groups"], math.prod(depth)
    shape, batch_axes = facts.shape(op["x"]), op["y"].rank - 2
    return product(shape[:batch_axes]), product(shape[batch_axes:-1]), facts.shape(op["y"])[-2], shape[-1]
