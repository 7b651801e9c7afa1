"""Ops on LoD tensors, recurrent layers and decoders."""

import numpy as np

from .cases import Array, Case, Draw, Tensor, draws, fixed

_ACTIVATIONS = ("tanh", "sigmoid", "relu", "identity")


def _rows(d: Draw, offsets: list[int], *shape: int) -> Tensor:
    return Tensor(d.real(offsets[-1], *shape), levels=[offsets])


def _ids(d: Draw, offsets: list[int], count: int, dtype: str = "") -> Tensor:
    return Tensor(d.whole(0, count, offsets[-1], 1, dtype=dtype), levels=[offsets])


def _weight(d: Draw, *shape: int) -> Tensor:
    return fixed(d.real(*shape) / 2)


def _gappy(d: Draw) -> list[int]:
    """Offsets of which some, but not all, may divide off nothing."""
    offsets = d.offsets(0)
    return offsets if offsets[-1] else [*offsets, 2]


@draws("sequence_pool sequence_softmax sequence_reverse sequence_reshape sequence_pad lod_reset")
def one_input(d: Draw) -> Case:
    offsets = _gappy(d)
    x, pooling = _rows(d, offsets, *d.shape(1, 2)), d.pick("AVERAGE", "SUM", "SQRT", "MAX", "FIRST", "LAST")
    filler = d.pick(d.vector(0.5, dtype="float32"), fixed(d.real(*x.array.shape[1:])))
    target = d.pick({"target_lod": offsets}, {"Y": x}, {"Y": np.array(offsets, "int32")})
    return {
        "sequence_pool": d.case("Out MaxIndex-", X=x, **d.some(pooltype=pooling, pad_value=0.5)),
        "sequence_softmax": d.case(X=_rows(d, d.offsets(), 1)),
        "sequence_reverse": d.case("Y", X=x),
        "sequence_reshape": d.case(X=_rows(d, offsets, 4), new_dim=d.pick(1, 2, 4, 8)),
        "sequence_pad": d.case("Out Length", X=x, PadValue=filler, **d.some(padded_length=d.pick(-1, 4, 6))),
        "lod_reset": d.case("Out", target, X=x.array),
    }[d.type]


@draws("sequence_expand sequence_expand_as sequence_concat sequence_slice sequence_scatter sequence_unpad")
def several_inputs(d: Draw) -> Case:
    offsets, other = _gappy(d), d.offsets()
    count, lengths = len(offsets) - 1, np.diff(other)[:, None]
    y, alike, starts = _rows(d, offsets, 2), _rows(d, d.offsets(count=count), 2), d.rng.integers(0, lengths)
    return {
        "sequence_expand": d.case(X=d.pick(alike, d.real(count, 2)), Y=y, **d.some(ref_level=d.pick(-1, 0))),
        "sequence_expand_as": d.case(X=d.real(count, 3), Y=y),
        "sequence_concat": d.case(X=[y, alike, y][: d.integer(2, 3)]),
        "sequence_slice": d.case(X=_rows(d, other, 2), Offset=starts, Length=d.rng.integers(1, lengths - starts + 1)),
        "sequence_scatter": d.case(X=d.real(count, 4), Ids=_ids(d, offsets, 4), Updates=_rows(d, offsets, 1)),
        "sequence_unpad": d.case(X=d.real(count, 4, *d.shape(0, 2)), Length=np.diff(offsets)),
    }[d.type]


@draws("sequence_enumerate sequence_erase sequence_mask ctc_align gather_tree")
def tokens(d: Draw) -> Case:
    ids, beams = _ids(d, _gappy(d), 4), d.whole(0, 3, 2, *d.integers(1, 4, 2), 3)
    return {
        "sequence_enumerate": d.case(X=ids, win_size=d.integer(2, 4), **d.some(pad_value=-7)),
        "sequence_erase": d.case(X=ids, tokens=d.integers(0, 3, 2)),
        "sequence_mask": d.case("Y", X=d.whole(1, 6, *d.shape(1, 2)), out_dtype=d.pick(0, 2, 3, 5), **d.some(maxlen=4)),
        "ctc_align": d.case("Output", Input=ids, **d.some(blank=d.integer(0, 3), merge_repeated=d.flag())),
        "gather_tree": d.case(Ids=beams[0], Parents=beams[1]),
    }[d.type]


@draws("sequence_conv row_conv im2sequence")
def windows(d: Draw) -> Case:
    x, length = _rows(d, d.offsets(), 2), d.integer(1, 4)
    geometry = d.some(strides=d.integers(1, 3, 2), paddings=d.integers(0, 2, 4))
    return {
        "sequence_conv": d.case(
            X=x, Filter=_weight(d, 2 * length, 3), contextLength=length, contextStart=d.integer(-3, 1)
        ),
        "row_conv": d.case(X=d.pick(x, d.real(2, 5, 2)), Filter=_weight(d, length, 2)),
        "im2sequence": d.case("Out", geometry, X=d.real(2, 2, *d.integers(3, 6, 2)), kernels=d.integers(1, 3, 2)),
    }[d.type]


@draws("gru lstm gru_unit")
def recurrent(d: Draw) -> Case:
    offsets, size, gates = d.offsets(), d.integer(1, 9), 4 if d.type == "lstm" else 3
    state, weight = d.real(len(offsets) - 1, size), _weight(d, size, gates * size)
    if d.type == "gru_unit":
        options = d.some(Bias=_weight(d, 1, 3 * size), origin_mode=d.flag(), activation=d.integer(0, 3))
        return d.case(
            "Gate ResetHiddenPrev Hidden", options, Input=d.real(len(state), 3 * size), HiddenPrev=state, Weight=weight
        )
    given = {
        "Input": _rows(d, offsets, gates * size),
        "Weight": weight,
        **d.some(is_reverse=d.flag(), is_test=d.flag()),
    }
    if d.type == "gru":
        options = d.some(Bias=_weight(d, 1, 3 * size), H0=state, origin_mode=d.flag(), activation=d.pick(*_ACTIVATIONS))
        return d.case("Hidden BatchGate- BatchResetHiddenPrev- BatchHidden-", given, options)
    peepholes = d.flag()
    given |= {"Bias": _weight(d, 1, (7 if peepholes else 4) * size), "use_peepholes": peepholes}
    options = d.some(cell_activation=d.pick(*_ACTIVATIONS), candidate_activation=d.pick(*_ACTIVATIONS))
    return d.case("Hidden Cell BatchGate- BatchCellPreAct-", given, options, d.pick({}, {"H0": state, "C0": -state}))


@draws("rnn")
def rnn(d: Draw) -> Case:
    mode, gates = d.pick(("LSTM", 4), ("GRU", 3), ("RNN_TANH", 1), ("RNN_RELU", 1))
    (layers, directions), (steps, batch, width, size) = d.integers(1, 2, 2), d.integers(1, 4, 4)
    widths = [size * directions if layer else width for layer in range(layers) for _ in range(directions)]
    weights = [_weight(d, gates * size, n) for each in widths for n in (each, size)]
    states: list[Array] = [d.real(layers * directions, batch, size) for _ in range(2 if mode == "LSTM" else 1)]
    lengths = d.pick({}, {"SequenceLength": d.whole(1, steps + 1, batch, dtype="int32")})
    return d.case(
        f"Out State*{len(states)} Reserve- DropoutState-", lengths, Input=d.real(steps, batch, width), PreState=states,
        WeightList=weights + [_weight(d, gates * size) for _ in weights], mode=mode, input_size=width,
        hidden_size=size, num_layers=layers, is_bidirec=directions == 2, is_test=not d.for_gradients,
    )  # fmt: skip


@draws("crf_decoding linear_chain_crf viterbi_decode")
def tagging(d: Draw) -> Case:
    offsets, tags = d.offsets(), d.integer(2, 9)
    if d.type == "viterbi_decode":
        given = {
            "Input": d.real(len(offsets) - 1, 4, tags),
            "Length": np.diff(offsets),
            "Transition": d.real(tags, tags),
        }
        return d.case("Scores Path", given, **d.some(include_bos_eos_tag=d.flag()))
    model = {"Emission": _rows(d, offsets, tags), "Transition": _weight(d, tags + 2, tags)}
    label = {"Label": _ids(d, offsets, tags, "int64")}
    if d.type == "crf_decoding":
        return d.case("ViterbiPath", model, d.some(**label))
    return d.case("LogLikelihood Alpha- EmissionExps- TransitionExps-", model, label)


@draws("beam_search")
def beam_search(d: Draw) -> Case:
    sources, width = d.offsets(), d.integer(2, 4)
    levels, count = [sources, [*range(sources[-1] + 1)]], sources[-1]
    return d.case(
        "selected_ids selected_scores parent_idx", d.some(ids=d.whole(0, 9, count, width, dtype="int64")),
        pre_ids=Tensor(d.whole(0, 4, count, 1, dtype="int64"), levels=levels), pre_scores=d.unit(count, 1),
        scores=Tensor(d.unit(count, width), levels=levels), level=0, beam_size=d.integer(1, 3), end_id=0,
        is_accumulated=d.flag(),
    )  # fmt: skip


@draws("lstm_unit lstmp")
def retired_cells(d: Draw) -> Case:
    offsets, size, projected = d.offsets(), *d.integers(1, 4, 2)
    if d.type == "lstm_unit":
        return d.case("C H", X=d.real(2, 4 * size), C_prev=d.real(2, size), **d.some(forget_bias=0.5))
    options = d.some(is_reverse=d.flag(), cell_clip=d.number(0, 1), proj_clip=d.number(0, 1))
    return d.case(
        "Projection Cell BatchGate- BatchCellPreAct- BatchHidden-", options, Input=_rows(d, offsets, 4 * size),
        Weight=_weight(d, projected, 4 * size), ProjWeight=_weight(d, size, projected), Bias=_weight(d, 1, 7 * size),
    )  # fmt: skip
