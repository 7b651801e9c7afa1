"""An op of irtool's own, which the translators put where a size needs a name."""

from collections.abc import Sequence

from .. import prim, sizes
from ..core import Value
from ..opdef import composite, current_builder
from ..types import DType


@composite
def name_sizes(x: Value, *, axes: Sequence[int]) -> Value:
    """`x`, with a new symbol for the size of each of these axes unless it is a number."""
    shape = list(x.shape)
    for axis in axes:
        if not isinstance(shape[axis], int):
            prim.read_sizes(prim.full(shape[axis], shape=(1,), dtype=DType.i64))
            (name,) = current_builder().created[-1].symbols
            shape[axis] = sizes.maximum(name, 0)
    return prim.reshape(x, shape=shape)
