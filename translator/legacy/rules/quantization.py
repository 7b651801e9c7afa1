"""Quantisers and dequantisers. With `is_test`, those that track a scale leave their state as it was."""

import itertools
from typing import Any

from ....ir import pd
from ....ir.core import Value
from ..legacy_op import LegacyOp, Outputs, rename, rule

_STATE = ("OutScale", "OutState", "OutAccum")

for _name in "", "dequantize_":
    for _type in f"fake_quantize_{_name}abs_max", f"fake_channel_wise_quantize_{_name}abs_max":
        rename(_type, getattr(pd, _type), "X", out="Out OutScale")

rename("fake_dequantize_max_abs", pd.fake_dequantize_max_abs, "X", "Scale")
rename("fake_channel_wise_dequantize_max_abs", pd.fake_channel_wise_dequantize_max_abs, "X", "Scales*")
rename("dequantize_abs_max", pd.dequantize_abs_max, "X", "Scale")
rename("dequantize_log", pd.dequantize_log, "X", "Dict")


def _averages(op: LegacyOp, is_test: bool) -> tuple[Value | None, Value | None]:
    op.ignore("InAccum", "InState")
    return (None, None) if is_test else (op.optional("InAccum"), op.optional("InState"))


def _levels(op: LegacyOp, round_type: int) -> dict[str, Any]:
    return {"bit_length": op.attr("bit_length", 8), "round_type": op.attr("round_type", round_type)}


@rule("fake_quantize_moving_average_abs_max", "fake_quantize_dequantize_moving_average_abs_max")
def moving_average(op: LegacyOp) -> Outputs:
    is_test, rate = op.attr("is_test", False), op.attr("moving_rate", 0.9)
    operands = op["X"], op["InScale"], *_averages(op, is_test)
    results = getattr(pd, op.type)(*operands, moving_rate=rate, is_test=is_test, **_levels(op, 1))
    return dict(itertools.zip_longest(("Out", *_STATE), results))


@rule("moving_average_abs_max_scale")
def moving_average_abs_max_scale(op: LegacyOp) -> Outputs:
    is_test, rate = op.attr("is_test", False), op.attr("moving_rate", 0.9)
    results = pd.moving_average_abs_max_scale(op["X"], *_averages(op, is_test), moving_rate=rate, is_test=is_test)
    return dict(itertools.zip_longest(("Out", *_STATE), results))


@rule("fake_quantize_range_abs_max")
def fake_quantize_range_abs_max(op: LegacyOp) -> Outputs:
    op.ignore("Iter")
    is_test, window = op.attr("is_test", False), op.attr("window_size", 10000)
    step, history = (None, None) if is_test else (op["Iter"], op.previous("OutScales"))
    results = pd.fake_quantize_range_abs_max(
        op["X"], op["InScale"], step, history, window_size=window, is_test=is_test, **_levels(op, 1)
    )
    return dict(itertools.zip_longest(("Out", "OutScale", "OutScales"), results))


@rule("quantize_linear", "dequantize_linear")
def linear(op: LegacyOp) -> Outputs:
    levels, is_test, rate = _levels(op, 0), op.attr("is_test", True), op.attr("moving_rate", 0.9)
    half = 2 ** (levels["bit_length"] - 1)
    for name, level in ("qmin", -half), ("qmax", half - 1):  # Paddle 3 writes these
        op.expect(name, level, "the levels must be those of a signed integer of bit_length bits")
    x, scale, zero = op["X"], op["Scale"], op.optional("ZeroPoint")
    common: dict[str, Any] = {"quant_axis": op.attr("quant_axis", 0), "only_observer": op.attr("only_observer", False)}
    if op.type == "quantize_linear":
        accum, state = _averages(op, is_test)
        results = pd.quantize_linear(
            x, scale, zero, accum, state, is_test=is_test, moving_rate=rate, **levels, **common
        )
    else:
        op.ignore("InAccum", "InState")
        results = (pd.dequantize_linear(x, scale, zero, bit_length=levels["bit_length"], **common),)
    return dict(itertools.zip_longest(("Y", *_STATE), results))
