"""Broadcasting a size that turns out to be 1 only when the program runs, as that of `x[i : i + 1]` in a loop does."""

from collections.abc import Sequence

from .. import prim, sizes
from ..core import Value
from ..sizes import Size
from ._common import if_equal, positions


def _is_cut(size: Size) -> bool:
    """Whether it is computed from integers that a tensor holds."""
    return any(each.kind is sizes.Kind.INTEGER for each in sizes.symbols(size))


def stretched(x: Value, shape: Sequence[Size]) -> Value:
    """`x` with each size that is read from data brought to that of `shape`. The two are aligned at their last axes."""
    for axis, wanted in zip(reversed(range(x.rank)), reversed(shape)):
        own = x.shape[axis]
        if _is_cut(own) and wanted not in (1, own):
            prim.require(if_equal(own, 1, wanted, own), "==", wanted)
            x = prim.take(x, prim.minimum(positions(wanted, 0, 1), own - 1), axis=axis, checked=False)
    return x


def aligned(x: Value, y: Value) -> tuple[Value, Value]:
    """The operands of a pointwise op, each stretched to the simpler of their sizes."""
    shape = [min(pair, key=prim.complexity) for pair in zip(x.shape[::-1], y.shape[::-1])][::-1]
    return stretched(x, shape), stretched(y, shape)
