"""A stable merge sort along one axis, which keeps only the first elements if that is all that is wanted.

Each launch merges every `WAYS` neighbouring sorted runs into one, starting from runs of one element. An element finds
its place by counting, with a binary search, what goes before it in each of the other runs. So no program waits for
another, and the order never depends on timing.
"""

import functools

from ....ir.types import FLOATS, DType
from ...runtime.kernel import Axis, Kernel, Tiles
from .whole import whole_kernel

WAYS = 16
_MERGE = """
    # Tensors are [outer, length, inner], and the axis in the middle is sorted.
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    i_ok = i < outer * length * inner
    across = i % inner
    position = i // inner % length
    band = i // inner // length
    value = tl.load(values + i, mask=i_ok, other=0)
    own_run = position // run
    group = own_run // {ways}
    runs = (length - 1) // run + 1
    other_run = group * {ways} + tl.arange(0, {ways})[None, :]
    is_searched = i_ok & (other_run < runs) & (other_run != own_run)
    start = tl.where(is_searched, other_run, 0) * run
    others = values + ((band * length + start) * inner + across)
    low = tl.zeros([BLOCK, {ways}], tl.int32)
    high = tl.where(is_searched, tl.minimum(length - start, run), 0)
    reach = run
    while reach > 0:
        middle = low + (high - low) // 2
        is_open = low < high
        other = tl.load(others + middle * inner, mask=is_open, other=0)
        # Of equal elements, that of the earlier run goes first.
        goes_first = tl.where(other_run < own_run, ~({value_leads}), {other_leads})
        low = tl.where(is_open & goes_first, middle + 1, low)
        high = tl.where(is_open & ~goes_first, middle, high)
        reach = reach // 2
    rank = position % run + tl.sum(low, 1, keep_dims=True)
    is_kept = i_ok & (rank < merged_run)
    place = position
    if is_first == 0:
        place = tl.load(places + i, mask=i_ok, other=0)
    target = (band * merged_length + group * merged_run + rank) * inner + across
    if runs > {ways}:
        tl.store(merged_values + target, value, mask=is_kept)
        tl.store(merged_places + target, place, mask=is_kept)
    else:
        tl.store(order + target, place.to(tl.int64), mask=is_kept)
"""


@functools.cache
def merge_kernel(dtype: DType, descending: bool) -> Kernel:
    """The last merge, which leaves one run, writes `order` in place of the merged values and places."""

    def leads(a: str, b: str) -> str:
        smaller, larger = (b, a) if descending else (a, b)
        is_only_nan = f" | (({larger} != {larger}) & ({smaller} == {smaller}))"  # NaN is the largest
        return f"({smaller} < {larger}){is_only_nan if dtype in FLOATS else ''}"

    return whole_kernel(
        "merge_runs",
        _MERGE.format(ways=WAYS, value_leads=leads("value", "other"), other_leads=leads("other", "value")),
        (Axis("BLOCK", most=1 << 14),),
        [Tiles((32,)), Tiles((16,))],
        reads={"values": dtype, "places": DType.i32},
        writes={"merged_values": dtype, "merged_places": DType.i32, "order": DType.i64},
        sizes=["outer", "length", "inner", "run", "merged_length", "merged_run", "is_first"],
    )
