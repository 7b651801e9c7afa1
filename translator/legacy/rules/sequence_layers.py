"""Recurrent layers over sequences, and the ops that decode their results."""

from typing import Any

from ....ir import pd
from ....ir.core import Value
from ....ir.errors import IrtoolError
from ..legacy_op import LegacyOp, Outputs, rename, rule
from ..variables import LodTensor, Unset
from .sequences import divided, only_lod, row_offsets

ACTIVATIONS = dict(enumerate(("identity", "sigmoid", "tanh", "relu")))

rename("lstm_unit", pd.lstm_unit, "X", "C_prev", out="C H")
rename("viterbi_decode", pd.viterbi_decode, "Input", "Transition", "Length", out="Scores Path")
rename("gather_tree", pd.gather_tree, "Ids", "Parents")


@rule("gru", unused=["BatchGate", "BatchResetHiddenPrev", "BatchHidden"])
def gru(op: LegacyOp) -> Outputs:
    options = op.attrs_for(pd.gru, "activation", "gate_activation", "is_reverse", "origin_mode")
    operands = op["Input"], only_lod(op, "Input"), op["Weight"], op.optional("Bias"), op.optional("H0")
    return {"Hidden": pd.gru(*operands, **options)}


@rule("gru_unit")
def gru_unit(op: LegacyOp) -> Outputs:
    codes = {"activation": op.attr("activation", 2), "gate_activation": op.attr("gate_activation", 1)}
    options: dict[str, Any] = {name: ACTIVATIONS.get(code, code) for name, code in codes.items()}
    operands = op["Input"], op["HiddenPrev"], op["Weight"], op.optional("Bias")
    results = pd.gru_unit(*operands, origin_mode=op.attr("origin_mode", False), **options)
    return dict(zip(("Gate", "ResetHiddenPrev", "Hidden"), results))


@rule("lstm", "lstmp", unused=["BatchGate", "BatchCellPreAct", "BatchHidden", "OrderedP0"])
def lstm(op: LegacyOp) -> Outputs:
    activations = (f"{name}_activation" for name in ("gate", "cell", "candidate", "proj"))
    options = op.attrs_for(pd.lstm, "use_peepholes", "is_reverse", "cell_clip", "proj_clip", *activations)
    if options["proj_activation"] != "identity":  # Paddle asks only whether there is one
        options["proj_activation"] = options["cell_activation"]
    if op.output_count("OrderedP0") and op.optional("H0"):
        raise IrtoolError("the input H0 is not supported in the oldest form of lstmp, which projects it")
    optional = op.optional("H0"), op.optional("C0"), op.optional("ProjWeight")
    hidden, memory = pd.lstm(op["Input"], only_lod(op, "Input"), op["Weight"], op["Bias"], *optional, **options)
    return {"Hidden" if op.type == "lstm" else "Projection": hidden, "Cell": memory}


def _extents(op: LegacyOp) -> tuple[Value | None, Value | None]:
    length = op.optional("Length") or op.optional("length")
    return None if length else only_lod(op, "Emission"), length


@rule("crf_decoding")
def crf_decoding(op: LegacyOp) -> Outputs:
    path = pd.crf_decoding(op["Emission"], op["Transition"], *_extents(op), op.optional("Label"))
    return {"ViterbiPath": LodTensor(path, op.tensor("Emission").levels)}


@rule("linear_chain_crf", unused=["Alpha", "EmissionExps", "TransitionExps"])
def linear_chain_crf(op: LegacyOp) -> Outputs:
    return {"LogLikelihood": pd.linear_chain_crf(op["Emission"], op["Transition"], op["Label"], *_extents(op))}


@rule("ctc_align")
def ctc_align(op: LegacyOp) -> Outputs:
    options, padding = op.attrs_for(pd.ctc_align, "blank", "merge_repeated"), op.attr("padding_value", 0)
    if length := op.optional("InputLength"):
        return dict(
            zip(("Output", "OutputLength"), pd.ctc_align(op["Input"], length, padding_value=padding, **options))
        )
    aligned = divided(*pd.sequence_ctc_align(op["Input"], row_offsets(op, "Input", 0), **options))
    return {"Output": aligned, "OutputLength": [Unset("has no value for sequences")] * op.output_count("OutputLength")}


@rule("beam_search")
def beam_search(op: LegacyOp) -> Outputs:
    sources = row_offsets(op, "scores", op.attr("level"))
    operands = op["pre_ids"], op["pre_scores"], op.optional("ids"), op["scores"], sources
    ids, scores, parents, offsets = pd.beam_search(
        *operands, **op.attrs_for(pd.beam_search, "beam_size", "end_id", "is_accumulated")
    )
    levels = sources, offsets
    return {"selected_ids": LodTensor(ids, levels), "selected_scores": LodTensor(scores, levels), "parent_idx": parents}


@rule("beam_search_decode")
def beam_search_decode(op: LegacyOp) -> Outputs:
    op.ignore("beam_size")  # the offsets tell how many beams there are
    ids, scores = op.array("Ids").stacked(), op.array("Scores").stacked()
    if len(ids.levels) != 2:
        raise IrtoolError(f"the ids must have two levels of LoD, not {len(ids.levels)}")
    sources, prefixes = ids.levels[0].stacked(0), ids.levels[1].padded
    words, values, *levels = pd.beam_search_decode(
        ids.data.padded, scores.data.padded, sources, prefixes, end_id=op.attr("end_id")
    )
    return {"SentenceIds": LodTensor(words, tuple(levels)), "SentenceScores": LodTensor(values, tuple(levels))}
