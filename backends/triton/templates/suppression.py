"""The kernels of non-maximum suppression. Each row holds boxes of one class, from the best to the worst."""

from ....ir import prim
from ....ir.types import DType
from ...runtime.kernel import Kernel, Tiles
from .arithmetic import literal_text, number_text, pointwise_text, type_text
from .rows import ROW_AXES
from .whole import filled, whole_kernel

_BOX = """
{box}_left = tl.load(boxes + {at} * 4, mask={mask}, other=0)
{box}_top = tl.load(boxes + {at} * 4 + 1, mask={mask}, other=0)
{box}_right = tl.load(boxes + {at} * 4 + 2, mask={mask}, other=0)
{box}_bottom = tl.load(boxes + {at} * 4 + 3, mask={mask}, other=0)
{box}_area = ({box}_right - {box}_left + {extra}) * ({box}_bottom - {box}_top + {extra})
{box}_area = tl.where(({box}_right < {box}_left) | ({box}_bottom < {box}_top), 0.0, {box}_area)
"""
# Intersection over union. It is NaN for two empty boxes that touch.
_OVERLAP = """
is_apart = (rival_left > own_right) | (rival_right < own_left) | (rival_top > own_bottom) | (rival_bottom < own_top)
width = tl.minimum(own_right, rival_right) - tl.maximum(own_left, rival_left) + {extra}
height = tl.minimum(own_bottom, rival_bottom) - tl.maximum(own_top, rival_top) + {extra}
common = width * height
overlap = tl.where(is_apart, 0.0, {ratio})
"""
_GREEDY = """
    row = tl.program_id(0) * BLOCK_X + tl.arange(0, BLOCK_X)[:, None]
    row_ok = row < rows
    found = tl.zeros([BLOCK_X, 1], tl.int32)
    threshold = tl.full([BLOCK_X, 1], {threshold}, {dtype})
    for start in range(0, count, BLOCK_R):
        place = start + tl.arange(0, BLOCK_R)[None, :]
        is_open = row_ok & (place < count) & (found < most)
        is_open = tl.load(eligible + row * count + place, mask=is_open, other=0) != 0
        {own}
        worst = tl.full([BLOCK_X, BLOCK_R], float("-inf"), {dtype})
        for earlier in range(tl.max(tl.where(is_open, found, 0))):
            has_rival = earlier < found
            rival = tl.load(kept + row * most + earlier, mask=has_rival, other=0)
            {meeting}
        rival = tl.min(tl.where(is_open & (worst <= threshold), place, count), 1, keep_dims=True)
        while tl.min(rival) < count:
            has_rival = rival < count
            tl.store(kept + row * most + found, rival, mask=has_rival)
            found += has_rival.to(tl.int32)
            threshold = tl.where(has_rival & (threshold > 0.5), threshold * {eta}, threshold)
            {meeting}
            is_open = is_open & (place > rival) & (found < most)
            rival = tl.min(tl.where(is_open & (worst <= threshold), place, count), 1, keep_dims=True)
        tl.debug_barrier()  # the next block reads what this one kept
    for start in range(0, most, BLOCK_R):
        slot = start + tl.arange(0, BLOCK_R)[None, :]
        tl.store(kept + row * most + slot, -1, mask=row_ok & (slot >= found) & (slot < most))
"""
_MEETING = """
{rival}
{overlap}
overlap = tl.where(overlap == overlap, overlap, float("{for_nan}"))
worst = tl.where(has_rival, tl.maximum(worst, overlap), worst)
"""
_AGAINST_BETTER = """
    i = tl.program_id(0) * BLOCK_X + tl.arange(0, BLOCK_X)[:, None]
    i_ok = i < rows * count
    is_open = tl.load(eligible + i, mask=i_ok, other=0) != 0
    better = tl.where(is_open, i % count, 0)
    {own}
    result = tl.full([BLOCK_X, BLOCK_R], {start}, {dtype})
    for start in range(0, tl.max(better), BLOCK_R):
        place = start + tl.arange(0, BLOCK_R)[None, :]
        has_rival = place < better
        rival = i - better + place
        {rival}
        {overlap}
        {term}
        result = tl.where(has_rival & (term {beats} result), term, result)  # NaN never wins
    tl.store(out + i, tl.{reduce}(result, 1, keep_dims=True), mask=i_ok)
"""


def _overlap(dtype: DType, extra: int) -> str:
    ratio = pointwise_text(prim.div, ["common", "(own_area + rival_area - common)"], dtype)
    return _OVERLAP.format(extra=extra, ratio=ratio)


def greedy_kernel(dtype: DType, threshold: float, extra: int, eta: float, keep_empty: bool) -> Kernel:
    """A program goes along a row block by block, and takes one step for each box that it keeps."""
    meeting = filled(
        _MEETING,
        rival=_BOX.format(box="rival", at="(row * count + rival)", mask="has_rival", extra=extra),
        overlap=_overlap(dtype, extra),
        for_nan="-inf" if keep_empty else "inf",
    )
    body = filled(
        _GREEDY,
        dtype=type_text(dtype),
        threshold=number_text(threshold),
        eta=literal_text(min(eta, 1.0), dtype),
        own=_BOX.format(box="own", at="(row * count + place)", mask="is_open", extra=extra),
        meeting=meeting,
    )
    return whole_kernel(
        "suppress",
        body,
        ROW_AXES,
        [Tiles((1, 512)), Tiles((1, 128))],
        reads={"boxes": dtype, "eligible": DType.bool},
        writes={"kept": DType.i32},
        rereads=1,
        sizes=["rows", "count", "most"],
    )


def worst_overlap_kernel(dtype: DType, extra: int) -> Kernel:
    """For each box, its largest overlap with a better one."""
    return _against_better("worst_overlap", dtype, extra, {}, term="term = overlap", start=0.0, beats=">", reduce="max")


def decay_kernel(dtype: DType, extra: int, sigma: float | None) -> Kernel:
    """For each box, the least factor that a better one gives its score. It is Gaussian if there is a `sigma`."""
    if sigma is None:
        factor = pointwise_text(prim.div, ["(1.0 - overlap)", "(1.0 - theirs)"], dtype)
    else:
        factor = f"tl.exp((theirs * theirs - overlap * overlap) * {literal_text(sigma, dtype)})"
    term = f"theirs = tl.load(worst + rival, mask=has_rival, other=0)\nterm = {factor}"
    return _against_better("decay", dtype, extra, {"worst": dtype}, term=term, start=1.0, beats="<", reduce="min")


def _against_better(title: str, dtype: DType, extra: int, more_reads: dict[str, DType], **parts: object) -> Kernel:
    body = filled(
        _AGAINST_BETTER,
        dtype=type_text(dtype),
        own=_BOX.format(box="own", at="i", mask="is_open", extra=extra),
        rival=_BOX.format(box="rival", at="rival", mask="has_rival", extra=extra),
        overlap=_overlap(dtype, extra),
        **parts,
    )
    return whole_kernel(
        title,
        body,
        ROW_AXES,
        [Tiles((8, 64)), Tiles((4, 32))],
        reads={"boxes": dtype, "eligible": DType.bool, **more_reads},
        writes={"out": dtype},
        sizes=["rows", "count"],
    )
