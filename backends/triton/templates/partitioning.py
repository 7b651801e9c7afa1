"""The partitions of C++'s `std::nth_element` and `std::sort`, which decide the order of equal scores in Paddle.

A proposal network's scores saturate at exactly 1 by the thousand, so that order decides which boxes there are at all.
Where C++ gives up on partitioning and turns to a heap, this goes on, and equal scores may then come in another order.
"""

from ....ir.types import DType
from ...runtime.kernel import Axis, Kernel, Tiles
from .whole import filled, whole_kernel

_BLOCK = 2048
_QUICKSORT = """
    start_of_row = tl.program_id(0) * length
    scores += start_of_row
    order += start_of_row
    lows += start_of_row
    highs += start_of_row
    ends += start_of_row
    lane = tl.arange(0, {block})
    for start in range(0, length, {block}):
        tl.store(order + start + lane, start + lane, mask=start + lane < length)
    # A selection follows only the part that holds the place `count`. A sort takes the parts from left to right.
    is_selection = count < length
    first = tl.where(tl.load(has_ties + tl.program_id(0)) != 0, 0, length)
    end = first * 0 + length
    while first < length:
        tl.debug_barrier()
        if end - first > tl.where(is_selection, 3, 16):
            {partition}
            if is_selection:
                first = tl.where(cut <= count, cut, first)
                end = tl.where(cut <= count, end, cut)
            else:
                tl.store(ends + cut, end)
                end = cut
        elif is_selection:
            {sort_few}
            first = first * 0 + length
        else:
            first = end
            end = tl.load(ends + first, mask=first < length, other=0)
"""
# Hoare's partition around a median of three. The k-th low score from the left swaps with the k-th high one from the
# right for as long as they have not crossed, so all the swaps can be made at once.
_PARTITION = """
second = first + 1
middle = first + (end - first) // 2
last = end - 1
a = tl.load(scores + tl.load(order + second))
b = tl.load(scores + tl.load(order + middle))
c = tl.load(scores + tl.load(order + last))
median = tl.where(b > c, middle, tl.where(a > c, last, second))
median = tl.where(a > b, median, tl.where(a > c, second, tl.where(b > c, last, middle)))
first_place = tl.load(order + first)
pivot_place = tl.load(order + median)
pivot = tl.load(scores + pivot_place)
tl.debug_barrier()
tl.store(order + first, pivot_place)
tl.store(order + median, first_place)
tl.debug_barrier()
low_count = first * 0
high_count = first * 0
for start in range(second, end, {block}):
    i = start + lane
    score = tl.load(scores + tl.load(order + i, mask=i < end, other=0))
    is_low = ((i < end) & ~(score > pivot)).to(tl.int32)
    is_high = ((i < end) & ~(score < pivot)).to(tl.int32)
    tl.store(lows + low_count + tl.cumsum(is_low, 0) - 1, i, mask=is_low != 0)
    tl.store(highs + high_count + tl.cumsum(is_high, 0) - 1, i, mask=is_high != 0)
    low_count += tl.sum(is_low, 0)
    high_count += tl.sum(is_high, 0)
tl.debug_barrier()
swaps = first * 0
pairs = tl.minimum(low_count, high_count)
for start in range(0, pairs, {block}):
    pair = start + lane
    left = tl.load(lows + pair, mask=pair < pairs, other=0)
    right = tl.load(highs + high_count - 1 - pair, mask=pair < pairs, other=0)
    left_place = tl.load(order + left, mask=left < right, other=0)
    right_place = tl.load(order + right, mask=left < right, other=0)
    tl.debug_barrier()
    tl.store(order + left, right_place, mask=left < right)
    tl.store(order + right, left_place, mask=left < right)
    swaps += tl.sum((left < right).to(tl.int32), 0)
next_low = tl.load(lows + swaps, mask=swaps < low_count, other=last)
cut = tl.minimum(next_low, tl.load(highs + high_count - swaps, mask=swaps > 0, other=last))
"""
_SORT_FEW = """
few = first + tl.arange(0, 4)
places = tl.load(order + few, mask=few < end, other=0)
values = tl.load(scores + places)
is_tied_earlier = (values[None, :] == values[:, None]) & (few[None, :] < few[:, None])
goes_first = (few[None, :] < end) & ((values[None, :] > values[:, None]) | is_tied_earlier)
rank = tl.sum(goes_first.to(tl.int32), 1)
tl.debug_barrier()
tl.store(order + first + rank, places, mask=few < end)
"""


def partition_kernel(dtype: DType) -> Kernel:
    """One program takes each row. It leaves out the stable sort that ends `std::sort`, which reorders no equals."""
    return whole_kernel(
        "partition",
        filled(_QUICKSORT, block=_BLOCK, partition=_PARTITION.format(block=_BLOCK), sort_few=_SORT_FEW),
        (Axis(),),
        [Tiles((), 8, stages=1), Tiles((), 16, stages=1)],
        reads={"scores": dtype, "has_ties": DType.bool},
        writes=dict.fromkeys(["order", "lows", "highs", "ends"], DType.i32),
        rereads=4,
        sizes=["length", "count"],
    )
