"""Keeps the expression of a size short, where each op of a chain would otherwise repeat the one before."""

from ..ir.core import Value
from ..ir.internal_ops import name_sizes
from ..ir.sizes import is_long


def with_short_sizes(x: Value) -> Value:
    """`x` itself, unless one of its sizes has grown long enough to need a symbol of its own."""
    long = [axis for axis, size in enumerate(x.shape) if is_long(size)]
    return name_sizes(x, axes=long) if long else x
