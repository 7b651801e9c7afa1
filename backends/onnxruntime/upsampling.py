"""Convolves an image before its pixels are repeated, and not after, as the decoders of many networks do.

A 3x3 window over doubled pixels sees only 2x2 different ones, and a 1x1 window sees one for every four results.
"""

import itertools
from collections.abc import Sequence
from typing import Any

from ...ir import prim
from ...ir.core import Op, Value
from ...ir.sizes import Size, at_least
from ...ir.types import DType
from ...passes.rewrite import op_pattern
from ...translator.onnx.nodes import NODE, node, node_of, vector

_FEWEST_CHANNELS = 48  # with fewer, laying out the results takes longer than the products that are saved
_NEAREST = {"mode": "nearest", "nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}


@op_pattern(NODE)
def convolve_before_repeating(op: Op) -> Value | None:
    if op["type"] != "Conv" or op.result.rank != 4 or not _keeps_the_size(op):
        return None
    x, filter, *bias = op["inputs"]
    joined = x.made_by(prim.concat)
    parts = joined["xs"] if joined and joined["axis"] == 1 else [x]
    if not all(isinstance(part.shape[1], int) for part in parts):
        return None
    starts = itertools.accumulate((part.shape[1] for part in parts), initial=0)
    pairs = [(part, prim.slice(filter, axis=1, start=at, size=part.shape[1])) for part, at in zip(parts, starts)]
    repeated = [(_halved(part), share) for part, share in pairs if _repeats(part)]
    others = [(part, share) for part, share in pairs if not _repeats(part)]
    if not at_least(sum(part.shape[1] for part, _ in repeated), _FEWEST_CHANNELS):
        return None
    y = _of_doubled(*_joined(repeated), [] if others else bias, op.result)
    if not others:
        return y
    rest = node("Conv", *_joined(others), *bias, shape=op.result.shape, **op["attributes"])
    return prim.add(rest, y)


def _keeps_the_size(conv: Op) -> bool:
    given = conv["attributes"]
    is_plain = {*given["strides"], *given.get("dilations", ()), given["group"]} == {1}
    return is_plain and ({*given["kernel_shape"]}, {*given.get("pads", ())}) in (({1}, {0}), ({3}, {1}))


def _repeats(x: Value) -> int:
    """How many times each pixel is repeated along both axes, if that is even. Otherwise 0."""
    resize = node_of(x, "Resize")
    scales = resize["inputs"][2] if resize and resize["attributes"] == _NEAREST else None
    factors = scales.contents if scales else None
    return next((times for times in (2, 4, 8, 16, 32) if factors == (1, 1, times, times)), 0)


def _halved(x: Value) -> Value:
    assert x.op is not None
    source, times = x.op.operands[0], _repeats(x) // 2
    return (
        source if times == 1 else _repeated(source, times, (*source.shape[:2], *(n * times for n in source.shape[2:])))
    )


def _repeated(x: Value, times: int, shape: Sequence[Size]) -> Value:
    return node("Resize", x, None, vector([1, 1, times, times], DType.f32), shape=shape, **_NEAREST)


def _joined(pairs: Sequence[tuple[Value, Value]]) -> tuple[Value, Value]:
    """Images and their shares of a filter, as one image and one filter."""
    image, filter = (each[0] if len(each) == 1 else prim.concat(each, axis=1) for each in zip(*pairs))
    return image, filter


def _of_doubled(x: Value, filter: Value, bias: Sequence[Value], like: Value) -> Value:
    """The convolution of `x` with its pixels doubled."""
    (batch, _, height, width), filters = x.shape, filter.shape[0]
    if filter.shape[2] == 1:
        y = node("Conv", x, filter, *bias, shape=(batch, filters, height, width), **_geometry(1))
        return _repeated(y, 2, like.shape)
    # Each window makes the 2x2 results around the corner where its four pixels meet. The outermost are not wanted.
    phases = [_merged_taps(_merged_taps(filter, 2, down), 3, across) for down in (2, 1) for across in (2, 1)]
    weights = [prim.concat(each, axis=0) for each in (phases, *([one] * 4 for one in bias))]
    tiles = node("Conv", x, *weights, shape=(batch, 4 * filters, height + 1, width + 1), **_geometry(2))
    y = node("DepthToSpace", tiles, shape=(batch, filters, 2 * height + 2, 2 * width + 2), blocksize=2)
    return node("Slice", y, vector([1, 1]), vector([-1, -1]), vector([2, 3]), shape=like.shape)


def _merged_taps(filter: Value, axis: int, count: int) -> Value:
    """Of three taps, the first `count` fall on one pixel and the others on the next."""
    spans = [prim.slice(filter, axis=axis, start=start, size=size) for start, size in ((0, count), (count, 3 - count))]
    return prim.concat([prim.reduce_sum(span, axes=(axis,)) for span in spans], axis=axis)


def _geometry(side: int) -> dict[str, Any]:
    return {"kernel_shape": [side] * 2, "strides": [1, 1], "pads": [side - 1] * 4, "group": 1}
