"""Quantisers and dequantisers."""

from typing import Any

from .cases import Case, Draw, Tensor, draws


def _number(d: Draw) -> Tensor:
    return d.vector(d.number(0.5, 4), dtype="float32")


def _levels(d: Draw) -> dict[str, Any]:
    return d.some(bit_length=d.integer(2, 8), round_type=d.integer(0, 1))


@draws(
    """fake_quantize_abs_max fake_quantize_dequantize_abs_max fake_channel_wise_quantize_abs_max
    fake_channel_wise_quantize_dequantize_abs_max"""
)
def by_largest(d: Draw) -> Case:
    axis = d.some(quant_axis=d.integer(0, 1)) if "channel" in d.type else {}
    return d.case("Out OutScale", _levels(d), axis, X=d.array(2, 4, ["float32"]))


@draws(
    """fake_quantize_moving_average_abs_max fake_quantize_dequantize_moving_average_abs_max
    moving_average_abs_max_scale fake_quantize_range_abs_max"""
)
def by_stored_scale(d: Draw) -> Case:
    x, given = d.array(1, 4, ["float32"]), {"InScale": _number(d), **_levels(d)} if "fake" in d.type else {}
    if "range" in d.type or d.flag():
        return d.case("Out OutScale-", given, X=x, is_test=True)
    averages = {"InAccum": _number(d), "InState": _number(d), **d.some(moving_rate=d.number(0, 1))}
    return d.case("Out OutScale OutState OutAccum", given, averages, X=x)


@draws("fake_dequantize_max_abs dequantize_abs_max dequantize_log fake_channel_wise_dequantize_max_abs")
def dequantizing(d: Draw) -> Case:
    x, axis = d.whole(-128, 128, *d.shape(2), dtype="float32" if "fake" in d.type else "int8"), d.integer(0, 1)
    if d.type == "dequantize_log":
        return d.case(X=x, Dict=d.unit(128))
    if "channel" in d.type:
        return d.case(X=x, Scales=[d.unit(x.shape[axis])], quant_axis=axis, **d.some(quant_bits=[d.integer(2, 8)]))
    return d.case(X=x, Scale=_number(d), max_range=d.pick(127.0, 7.0))


@draws("quantize_linear dequantize_linear")
def linear(d: Draw) -> Case:
    x, axis = d.array(2, 4, ["float32"]), d.integer(-1, 1)
    scale = d.unit(1 if axis < 0 else x.shape[axis]) * 4
    options = _levels(d) | d.some(only_observer=d.flag())
    return d.case("Y", options, X=x, Scale=scale, ZeroPoint=scale * 0, quant_axis=axis)
