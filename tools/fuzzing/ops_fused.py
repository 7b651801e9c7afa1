"""The fused ops that Paddle runs on a CPU, and oneDNN's 8-bit ones."""

import itertools
from typing import Any

from .cases import Array, Case, Draw, Tensor, draws, fixed

_STATE_ACTIVATIONS = ("sigmoid", "tanh", "relu", "identity")
_ONEDNN = {"use_mkldnn": True}
_LSTM_SCRATCH = "XX- BatchedInput- BatchedHidden- BatchedCell- ReorderedH0- ReorderedC0-"


def _activation(d: Draw) -> dict[str, Any]:
    name, alpha, beta = d.pick(
        *((name, 0.0, 0.0) for name in "abs gelu gelu_erf gelu_tanh mish relu sigmoid tanh".split()),
        ("", 0.0, 0.0),
        ("relu6", 0.0, 6.0),
        ("clip", d.number(-2, 0), d.number(0.5, 2)),
        ("hard_sigmoid", d.number(0.1, 1), d.number(0, 1)),
        ("hard_swish", d.pick(1 / 6, 0.25), 0.5),
        ("leaky_relu", d.number(0, 1), 0.0),
        ("swish", d.pick(1.0, 0.5), 0.0),
    )
    return {"fuse_activation": name, "fuse_alpha": alpha, "fuse_beta": beta}


def _scale(d: Draw) -> float:
    """A power of two, so that no order of multiplying moves a number off a tie."""
    return float(2.0 ** d.integer(-1, 3))


def _levels(d: Draw, *shape: int, dtype: str = "") -> Array:
    dtype = dtype or d.pick("int8", "uint8")
    return d.whole(-20 if dtype == "int8" else 0, 21, *shape, dtype=dtype)


def _weight_for_levels(d: Draw, *shape: int) -> Array:
    """Its levels are even. On a CPU without VNNI, oneDNN halves them so that its sums cannot overflow."""
    return d.whole(-2, 3, *shape, dtype="float32") * 4


def _is_positive(d: Draw) -> dict[str, Any]:
    return {"fuse_activation": d.pick("", "relu")}


@draws("fused_conv2d fused_conv3d")
def convolution(d: Draw) -> Case:
    axes, groups = (2 if d.type == "fused_conv2d" else 3), d.integer(1, 2)
    batch, inputs, outputs = d.integer(1, 2), groups * d.integer(1, 3), groups * d.integer(1, 3)
    window, strides, paddings = d.integers(1, 3, axes), d.integers(1, 2, axes), d.integers(0, 1, axes)
    extents = [k + d.integer(0, 3) for k in window]
    result = [batch, outputs, *((n + 2 * p - k) // s + 1 for n, p, k, s in zip(extents, paddings, window, strides))]
    geometry = {"strides": strides, "paddings": paddings, "dilations": [1] * axes, "groups": groups, **_ONEDNN}
    shape, filter, has_residual = (batch, inputs, *extents), (outputs, inputs // groups, *window), d.flag()
    if axes == 3 or d.flag():
        given = {"Input": d.real(*shape), "Filter": fixed(d.real(*filter)), **d.some(Bias=fixed(d.real(outputs)))}
        given |= {"ResidualData": d.real(*result), "fuse_residual_connection": True} if has_residual else {}
        return d.case("Output", geometry, given, _activation(d) if axes == 2 else _is_positive(d))
    given = {"Input": _levels(d, *shape), "Filter": fixed(_weight_for_levels(d, *filter))}
    given |= d.some(Bias=fixed(d.whole(-9, 9, outputs, dtype="float32")))
    scales = {"Scale_in": _scale(d) * 4, "Scale_out": _scale(d)}
    given |= {"Scale_weights": [_scale(d) for _ in range(d.pick(1, outputs))]}
    if has_residual:
        given |= {"ResidualData": _levels(d, *result), "fuse_residual_connection": True, "Scale_in_eltwise": _scale(d)}
    return d.case("Output", geometry, given, scales, _is_positive(d), force_fp32_output=not has_residual and d.flag())


@draws("fused_matmul")
def matmul(d: Draw) -> Case:
    batch, heads, rows, depth, columns = d.integers(1, 3, 5)
    is_narrow, flags = d.flag(), {"trans_x": d.flag(), "trans_y": d.flag()}
    given: dict[str, Any] = dict(_ONEDNN)
    for slot, sizes in ("X", [rows, depth]), ("Y", [depth, columns]):
        steps, width = sizes[::-1] if flags[f"trans_{slot.lower()}"] else sizes
        shape = [batch, heads, steps, width]
        if d.flag():
            shape = [batch, steps, heads * width]
            given |= {f"fused_reshape_{slot}": [0, 0, heads, width], f"fused_transpose_{slot}": [0, 2, 1, 3]}
        given[slot] = _levels(d, *shape, dtype="int8") if is_narrow else d.real(*shape)
    if is_narrow:
        given |= {"Scale_x": _scale(d), "Scale_y": _scale(d), "Scale_out": _scale(d), "force_fp32_output": d.flag()}
        return d.case("Out", given, flags, _is_positive(d), matmul_alpha=_scale(d))
    if d.flag():
        given |= {"fused_transpose_Out": [0, 2, 1, 3], "fused_reshape_Out": [0, 0, heads * columns]}
    else:
        given |= d.some(ResidualData=d.real(batch, heads, rows, columns))
    factors = d.some(matmul_alpha=d.number(0.5, 2), fused_output_scale=d.number(0.5, 2))
    return d.case("Out", given, flags, factors, _activation(d))


@draws("fused_elementwise_add fused_elementwise_sub fused_elementwise_mul fused_elementwise_div")
def arithmetic(d: Draw) -> Case:
    shape = d.integers(1, 4, d.integer(1, 4))
    if not d.type.endswith("div") and d.flag():
        x = _levels(d, *shape)
        scales = {f"scale_{name}": _scale(d) for name in ("x", "y", "out")}
        given = {"X": x, "Y": _levels(d, *shape, dtype=x.dtype.name), **_ONEDNN, **scales}
        # Paddle leaves scale_out off what it subtracts.
        mended = given | {"scale_y": scales["scale_y"] / scales["scale_out"]}
        subtracts = d.type.endswith("sub")
        return d.case("Out", given).unless(subtracts, "fused_elementwise_sub", lambda: d.case("Out", mended))
    axis = d.integer(0, len(shape) - 1)
    more = d.some(fused_output_scale=d.number(0.5, 2), fused_unsqueeze2_axes=[d.integer(0, len(shape))])
    y = d.unit(*shape[axis : d.integer(axis + 1, len(shape))]) + 0.5
    return d.case("Out", _ONEDNN, more, _activation(d), X=d.real(*shape), Y=y, axis=axis)


@draws("fused_softplus")
def softplus(d: Draw) -> Case:
    x = d.real(*d.integers(1, 4, d.integer(1, 4)))
    return d.case("Out", _ONEDNN, _activation(d), d.some(beta=d.number(0.5, 2)), X=x)


@draws("fused_transpose")
def transpose(d: Draw) -> Case:
    shape = d.integers(2, 4, d.integer(2, 4))
    order, at = [int(axis) for axis in d.rng.permutation(len(shape))], d.integer(0, len(shape))
    kinds: list[dict[str, Any]] = [
        {"X": d.real(*shape[:at], 1, *shape[at:]), "fused_squeeze2_axes": [at]},
        {"X": d.real(*shape), "fused_unsqueeze2_axes": [at]},
        {"X": d.real(*shape) * 20, "scale": _scale(d), "output_data_type": "int8"},
        {"X": d.real(*shape) * 20, "scale": _scale(d), "shift": 128.0, "output_data_type": "uint8"},
        {"X": _levels(d, *shape), "scale": _scale(d), "shift": d.pick(0.0, 3.0), "output_data_type": "fp32"},
    ]
    return d.case("Out XShape-", _ONEDNN, d.pick(*kinds), axis=order)


@draws("quantize dequantize requantize")
def quantizing(d: Draw) -> Case:
    shape, shift = d.integers(1, 4, d.integer(1, 4)), d.pick(0.0, 0.0, 16.0, 128.0)
    if d.type == "quantize":
        return d.case("Output", Input=d.real(*shape) * 21, Scale=_scale(d), Shift=shift, is_negative_input=d.flag())
    x = _levels(d, *shape, dtype="uint8" if shift else "")
    if d.type == "dequantize":
        return d.case("Output", Input=x, Scale=d.number(0.5, 40), Shift=shift)
    shifts = {"Shift_in": shift, "Shift_out": d.pick(0.0, 16.0, 128.0)}
    return d.case("Output", shifts, Input=x, Scale_in=_scale(d), Scale_out=_scale(d))


def _sequences(d: Draw, offsets: list[int], *shape: int) -> Tensor:
    return Tensor(d.real(offsets[-1], *shape), levels=[offsets])


def _weight(d: Draw, *shape: int) -> Tensor:
    return fixed(d.real(*shape) / 2)


@draws("fusion_gru")
def gru(d: Draw) -> Case:
    offsets, width, size = d.offsets(), d.integer(1, 4), d.integer(1, 4)
    options = d.some(is_reverse=d.flag(), activation=d.pick(*_STATE_ACTIVATIONS), use_seq=d.flag())
    if min(width, size) > 1 and d.flag():  # only oneDNN's kernel heeds origin_mode
        options = {"is_reverse": d.flag(), "origin_mode": d.flag(), **_ONEDNN}
    options |= d.some(Bias=_weight(d, 1, 3 * size), H0=d.real(len(offsets) - 1, size))
    weights = {"WeightX": _weight(d, width, 3 * size), "WeightH": _weight(d, size, 3 * size)}
    outputs = "Hidden ReorderedH0- XX- BatchedInput- BatchedOut-"
    return d.case(outputs, options, weights, X=_sequences(d, offsets, width))


@draws("multi_gru")
def multi_gru(d: Draw) -> Case:
    layers, width, size = d.integer(1, 3), d.integer(2, 4), d.integer(2, 4)  # oneDNN misorders a single column
    weights = {
        "WeightX": [_weight(d, width if half < 2 else 2 * size, 3 * size) for half in range(2 * layers)],
        "WeightH": [_weight(d, size, 3 * size) for _ in range(2 * layers)],
        **d.some(Bias=[_weight(d, 1, 3 * size) for _ in range(2 * layers)]),
    }
    return d.case("Hidden", weights, X=_sequences(d, d.offsets(), width), layers=layers, origin_mode=d.flag())


@draws("fusion_lstm fused_embedding_fc_lstm")
def lstm(d: Draw) -> Case:
    offsets, width, size, has_peepholes = d.offsets(), d.integer(1, 4), d.integer(1, 4), d.flag()
    given: dict[str, Any] = {
        "WeightH": _weight(d, size, 4 * size),
        "Bias": _weight(d, 1, (4 + 3 * has_peepholes) * size),
    }
    given |= {slot: d.real(len(offsets) - 1, size) for slot in ("H0", "C0")} if d.flag() else {}
    options = d.some(is_reverse=d.flag(), use_seq=d.flag(), cell_activation=d.pick("sigmoid", "tanh", "relu"))
    if d.type == "fusion_lstm":
        given |= {"X": _sequences(d, offsets, width), "WeightX": _weight(d, width, 4 * size)}
        return d.case(f"Hidden Cell {_LSTM_SCRATCH} CheckedCell-", given, options, use_peepholes=has_peepholes)
    ids = Tensor(d.whole(0, 5, offsets[-1], 1, dtype="int64"), levels=[offsets])
    given |= {"Ids": ids, "Embeddings": _weight(d, 5, 4 * size)}
    return d.case(f"Hidden Cell {_LSTM_SCRATCH}", given, options, use_peepholes=has_peepholes)


@draws("fusion_seqconv_eltadd_relu")
def sequence_convolution(d: Draw) -> Case:
    width, length, outputs = d.integers(1, 3, 3)
    weights = {"Filter": _weight(d, length * width, outputs), "Bias": _weight(d, 1, outputs)}
    context = {"contextLength": length, "contextStart": d.integer(1 - length, 0)}
    return d.case("Out ColMat-", weights, context, X=_sequences(d, d.offsets(shortest=3), width))


@draws("fusion_seqexpand_concat_fc")
def sequence_expansion(d: Draw) -> Case:
    offsets, widths, outputs = d.offsets(), d.integers(1, 3, d.integer(2, 3)), d.integer(1, 3)
    inputs = [_sequences(d, offsets, widths[0])]
    inputs += [_sequences(d, list(range(len(offsets))), width) for width in widths[1:]]
    options = d.some(FCBias=_weight(d, 1, outputs), fc_activation=d.pick(*_STATE_ACTIVATIONS))
    return d.case("Out FCOut-", options, X=inputs, FCWeight=_weight(d, sum(widths), outputs))


@draws("fusion_seqpool_concat fusion_seqpool_cvm_concat")
def sequence_pooling(d: Draw) -> Case:
    count, width = d.integer(1, 3), d.integer(2, 4)
    all_offsets = [d.offsets(count=count) for _ in range(d.integer(1, 3))]
    inputs = [Tensor(d.unit(offsets[-1], width), levels=[offsets]) for offsets in all_offsets]
    counts = {"CVM": d.unit(count, 2)} if "cvm" in d.type else {}
    return d.case("Out", counts, d.some(pooltype=d.pick("SUM", "AVERAGE", "SQRT")), X=inputs)


@draws("fused_embedding_seq_pool")
def embedding_pooling(d: Draw) -> Case:
    offsets = d.offsets()
    ids = Tensor(d.whole(0, 5, offsets[-1], *d.pick([1], [2, 1]), dtype="int64"), levels=[offsets])
    return d.case("Out", d.some(padding_idx=d.integer(-1, 4)), Ids=ids, W=_weight(d, 5, 3))


@draws("fusion_repeated_fc_relu")
def linear_layers(d: Draw) -> Case:
    widths = d.integers(1, 4, d.integer(3, 4))
    weights = [_weight(d, *pair) for pair in itertools.pairwise(widths)]
    biases = [_weight(d, 1, width) for width in widths[1:]]
    return d.case(f"Out ReluOut*{len(weights) - 1}-", X=d.real(d.integer(1, 3), widths[0]), W=weights, Bias=biases)


@draws("fusion_squared_mat_sub")
def squared_products(d: Draw) -> Case:
    rows, depth, columns = d.integers(1, 4, 3)
    outputs = "Out SquaredX- SquaredY- SquaredXY-"
    return d.case(outputs, d.some(scalar=d.number(-1, 1)), X=d.real(rows, depth), Y=d.real(depth, columns))


@draws("fused_elemwise_activation fused_elemwise_add_activation")
def arithmetic_and_activation(d: Draw) -> Case:
    pairs = [("elementwise_add", name) for name in ("scale", "relu")]
    pairs += [(name, "elementwise_add") for name in ("scale", "relu", "tanh", "gelu")]
    pairs += [("elementwise_mul", name) for name in ("scale", "tanh", "sigmoid")]
    pair = d.pick(*pairs) if d.type == "fused_elemwise_activation" else d.pick(pairs[1], pairs[3])
    x = d.values(d.integers(2, 4, d.integer(1, 3)), "float32")
    y = d.like(x, x.shape[d.integer(0, x.ndim - 1) :])
    options = {"functor_list": list(pair), "scale": d.number(0.5, 2), "save_intermediate_out": True}
    return d.case("Out IntermediateOut-", options, X=x, Y=y)
