"""Parts of the scatters that keep an extreme. They are ops so that they can have gradients of their own."""

from .. import prim
from ..core import Value
from ..opdef import composite


@composite
def put_extremes(x: Value, places: Value, updates: Value, *, largest: bool, include_self: bool, shares: bool) -> Value:
    """The vector `x`, with the extreme of the updates to each place.

    Elements that tie for it each get the whole gradient, or with `shares` an equal part.
    """
    order = prim.sort_order(updates, axis=0, count=updates.numel, descending=not largest)
    places, updates = (prim.take(each, order, axis=0, checked=False) for each in (places, updates))
    extremes = prim.scatter(x, places, updates, axis=0, combine="set")  # the last update wins
    return (prim.maximum if largest else prim.minimum)(extremes, x) if include_self else extremes


@composite
def once_per_edge(rows: Value, edges: Value) -> Value:
    """`rows` itself. Those with equal numbers in `edges` are copies of one, so they divide one gradient."""
    return rows
