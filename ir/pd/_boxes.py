"""Pieces that the detection ops share. A box is `left, top, right, bottom` along the last axis."""

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..sizes import Size
from ..types import INTEGERS, DType
from ._common import check_rank, positions


def columns(x: Value, start: int, count: Size = 1) -> Value:
    return prim.slice(x, axis=x.rank - 1, start=start, size=count)


def check_boxes(boxes: Value, rank: int) -> None:
    check_rank(boxes, rank)
    prim.require_equal(boxes.shape[-1], 4, f"a box has 4 numbers, so {boxes.type} are not boxes")


def check_counts(counts: Value) -> None:
    if counts.rank != 1 or counts.dtype not in INTEGERS:
        raise IrtoolError(f"the numbers of boxes in each image must be a vector of integers, not {counts.type}")


def image_of_each(rows: Size, counts: Value, images: Size) -> Value:
    """The image that each of `rows` boxes belongs to."""
    check_counts(counts)
    prim.require_equal(counts.numel, images, f"there are boxes for {counts.numel} images, but {images} images")
    total = prim.size_of(prim.reduce_sum(counts, axes=[0]))
    prim.require_equal(total, rows, f"the images have {total} boxes, but there are {rows}")
    return owners(counts, rows)


def owners(counts: Value, rows: Size) -> Value:
    """Where each image has as many rows as its count, the image of each row. The counts are not checked."""
    ends = prim.along(prim.cumsum(prim.convert(counts, DType.i32), axis=0), 1, 2)
    passed = prim.reduce_sum(prim.cast(positions(rows, 0, 2) >= ends, dtype=DType.i32), axes=[1])
    return prim.reshape(passed, shape=(rows,))
