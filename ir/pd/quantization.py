"""Simulated quantisation: the levels are whole numbers held in floats.

One bit of difference can move a value to the next level, so each product is formed in Paddle's order. An op that
tracks a scale while training returns its new state after its result. With `is_test` it returns the result alone.
"""

import math
from collections.abc import Callable, Sequence

from .. import prim
from ..core import Value
from ..errors import IrtoolError
from ..opdef import Family, OpDef, composite
from ..types import DType
from ._common import positions, round_to_even

_Quantizer = Callable[[Value, Value, int, int], Value]


def _top_level(bit_length: int) -> float:
    if not 1 <= bit_length <= 16:
        raise IrtoolError(f"bit_length must be from 1 to 16, not {bit_length}")
    return float(2 ** (bit_length - 1) - 1)


def _quantized(x: Value, scale: Value, bit_length: int, round_type: int) -> Value:
    """Round type 0 rounds halves to even and then clips. Type 1 clips and then rounds halves away from zero."""
    top = _top_level(bit_length)
    factor = top * (1.0 / prim.where(scale <= 1e-30, scale + 1e-6, scale))
    if round_type == 1:
        return prim.round(factor * prim.clamp(x, -scale, scale))
    if round_type != 0:
        raise IrtoolError(f"round_type must be 0 or 1, not {round_type}")
    return prim.clamp(round_to_even(factor * x), -top - 1, top)


def _round_trip(x: Value, scale: Value, bit_length: int, round_type: int) -> Value:
    return _quantized(x, scale, bit_length, round_type) * scale / _top_level(bit_length)


def _first(scale: Value) -> Value:
    """Where Paddle needs one scale it reads the first, however many there are."""
    return prim.reshape(prim.slice(prim.along(scale, 0, 1), axis=0, start=0, size=1), shape=())


def _per_channel(scale: Value, x: Value, axis: int) -> Value:
    prim.check_axis(axis, x.rank)
    prim.require_equal(scale.numel, x.shape[axis], f"the scales {scale.type} do not fit axis {axis} of {x.type}")
    return prim.along(scale, axis, x.rank)


def _abs_max(x: Value, channels: int | None = None) -> Value:
    """A vector of one scale, or of one for each position along the axis `channels`."""
    if channels is not None:
        prim.check_axis(channels, x.rank)
    others = [axis for axis in range(x.rank) if axis != channels]
    return prim.along(prim.reduce_max(prim.abs(x), axes=others) if others else prim.abs(x), 0, 1)


def _moving_average(x: Value, accum: Value | None, state: Value | None, rate: float) -> tuple[Value, Value, Value]:
    """The next scale, state and accumulator."""
    if accum is None or state is None:
        raise IrtoolError("a moving average needs its accumulator and its state unless is_test is set")
    state, accum = prim.along(state, 0, 1) * rate + 1.0, prim.along(accum, 0, 1) * rate + _abs_max(x)
    return accum / state, state, accum


def _by_abs_max(name: str, quantize: _Quantizer) -> OpDef[..., tuple[Value, Value]]:
    def body(x: Value, *, bit_length: int = 8, round_type: int = 1) -> tuple[Value, Value]:
        """The levels of `x`, or their real values if the op dequantises too; and the scale, its largest size."""
        scale = _abs_max(x)
        return quantize(x, _first(scale), bit_length, round_type), scale

    return OpDef(f"pd.{name}", body, Family.COMPOSITE)


def _by_channel(name: str, quantize: _Quantizer) -> OpDef[..., tuple[Value, Value]]:
    def body(x: Value, *, bit_length: int = 8, round_type: int = 1, quant_axis: int = 0) -> tuple[Value, Value]:
        """Like `fake_quantize_abs_max` and its dequantising twin, with a scale for each slice along `quant_axis`."""
        scale = _abs_max(x, quant_axis)
        return quantize(x, _per_channel(scale, x, quant_axis), bit_length, round_type), scale

    return OpDef(f"pd.{name}", body, Family.COMPOSITE)


def _by_moving_average(name: str, quantize: _Quantizer) -> OpDef[..., tuple[Value, ...]]:
    def body(
        x: Value,
        in_scale: Value,
        in_accum: Value | None = None,
        in_state: Value | None = None,
        *,
        moving_rate: float = 0.9,
        bit_length: int = 8,
        is_test: bool = False,
        round_type: int = 1,
    ) -> tuple[Value, ...]:
        """Quantise by `in_scale` if `is_test`. If not, by a moving average, which follows with its state and sum."""
        tracked = () if is_test else _moving_average(x, in_accum, in_state, moving_rate)
        return quantize(x, _first(tracked[0] if tracked else in_scale), bit_length, round_type), *tracked

    return OpDef(f"pd.{name}", body, Family.COMPOSITE)


fake_quantize_abs_max = _by_abs_max("fake_quantize_abs_max", _quantized)
fake_quantize_dequantize_abs_max = _by_abs_max("fake_quantize_dequantize_abs_max", _round_trip)
fake_channel_wise_quantize_abs_max = _by_channel("fake_channel_wise_quantize_abs_max", _quantized)
fake_channel_wise_quantize_dequantize_abs_max = _by_channel(
    "fake_channel_wise_quantize_dequantize_abs_max", _round_trip
)
fake_quantize_moving_average_abs_max = _by_moving_average("fake_quantize_moving_average_abs_max", _quantized)
fake_quantize_dequantize_moving_average_abs_max = _by_moving_average(
    "fake_quantize_dequantize_moving_average_abs_max", _round_trip
)


@composite
def moving_average_abs_max_scale(
    x: Value,
    in_accum: Value | None = None,
    in_state: Value | None = None,
    *,
    moving_rate: float = 0.9,
    is_test: bool = False,
) -> tuple[Value, ...]:
    """Passes `x` through, and only observes its range."""
    return (x,) if is_test else (x, *_moving_average(x, in_accum, in_state, moving_rate))


@composite
def fake_quantize_range_abs_max(
    x: Value,
    in_scale: Value,
    iter: Value | None = None,
    in_scales: Value | None = None,
    *,
    window_size: int = 10000,
    bit_length: int = 8,
    is_test: bool = False,
    round_type: int = 1,
) -> tuple[Value, ...]:
    """The scale is the largest of the last `window_size` steps, which `in_scales` holds as a ring."""
    if is_test:
        return (_quantized(x, _first(in_scale), bit_length, round_type),)
    if iter is None or in_scales is None:
        raise IrtoolError("a window of scales needs its step counter and its history unless is_test is set")
    step, last, current = _first(iter), _first(in_scale), _abs_max(x)
    slots = positions(window_size, 0, 1, step.dtype)
    history = prim.where(prim.eq(slots, step % window_size), current, in_scales)
    expired = prim.abs(prim.take(in_scales, step % window_size, axis=0) - last) < 1e-6
    rescanned = _abs_max(prim.where(slots < prim.maximum(step, 1), history, 0.0))
    scale = prim.where(last < current, current, prim.where(expired, rescanned, last))
    return _quantized(x, _first(scale), bit_length, round_type), scale, history


@composite
def quantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    in_accum: Value | None = None,
    in_state: Value | None = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    round_type: int = 0,
    is_test: bool = True,
    only_observer: bool = False,
    moving_rate: float = 0.9,
) -> tuple[Value, ...]:
    """`scale` is the largest magnitude, not ONNX's step. It is symmetric: Paddle never reads `zero_point`."""
    tracked: tuple[Value, ...] = ()
    if not is_test:
        tracked = _moving_average(x, in_accum, in_state, moving_rate) if quant_axis < 0 else (_abs_max(x, quant_axis),)
        scale = tracked[0]
    if only_observer:
        return x, *tracked
    scale = _first(scale) if quant_axis < 0 else _per_channel(scale, x, quant_axis)
    return _quantized(x, scale, bit_length, round_type), *tracked


@composite
def dequantize_linear(
    x: Value,
    scale: Value,
    zero_point: Value | None = None,
    *,
    quant_axis: int = 0,
    bit_length: int = 8,
    only_observer: bool = False,
) -> Value:
    """The real values of levels, where the top level stands for `scale`."""
    if only_observer:
        return x
    scale = _first(scale) if quant_axis < 0 else _per_channel(scale, x, quant_axis)
    return prim.convert(x, scale.dtype) * scale / _top_level(bit_length)


@composite
def fake_dequantize_max_abs(x: Value, scale: Value, *, max_range: float) -> Value:
    """The real values of levels that are held as floats: `x * scale / max_range`."""
    return x * _first(scale) / max_range


@composite
def dequantize_abs_max(x: Value, scale: Value, *, max_range: float) -> Value:
    """The real values of integer levels: `x * scale / max_range`."""
    return fake_dequantize_max_abs(prim.convert(x, DType.f32), scale, max_range=max_range)


@composite
def fake_channel_wise_dequantize_max_abs(
    x: Value, scales: Sequence[Value], *, quant_bits: Sequence[int] = (8,), quant_axis: int = 0, x_num_col_dims: int = 1
) -> Value:
    """One scale restores a weight. Two restore a product: those of the weight's channels, then the activation's."""
    if len(scales) not in (1, 2) or len(quant_bits) < len(scales):
        raise IrtoolError(f"cannot dequantise with {len(scales)} scales and quant_bits={list(quant_bits)}")
    top = math.prod(map(_top_level, quant_bits[: len(scales)]))
    if len(scales) == 1:
        return x * _per_channel(scales[0], x, quant_axis) / top
    return x * _per_channel(scales[0], x, max(x_num_col_dims, 1)) * _first(scales[1]) / top


@composite
def dequantize_log(x: Value, dict: Value) -> Value:
    """The top bit of each byte is its sign, and the others look its magnitude up in `dict`."""
    prim.check_dtype("dequantize_log", x.dtype, frozenset({DType.i8}))
    magnitude = prim.take(prim.along(dict, 0, 1), prim.convert(x, DType.i32) & 127, axis=0)
    return prim.where(x < 0, -magnitude, magnitude)
