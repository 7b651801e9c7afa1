"""The edit distance, by which a recogniser's transcripts are scored."""

from ....ir import pd
from ....ir.core import Value
from ..legacy_op import LegacyOp, Outputs, rule
from ..variables import LodTensor


def _padded(op: LegacyOp, slot: str) -> tuple[Value, Value]:
    tokens, lengths = op[slot], op.optional(f"{slot}Length")
    if lengths:
        return tokens, lengths
    return pd.sequence_pad(tokens, op.lod(slot), pd.full((), 0, dtype=tokens.dtype))


@rule("edit_distance")
def edit_distance(op: LegacyOp) -> Outputs:
    (guesses, guess_lengths), (references, reference_lengths) = _padded(op, "Hyps"), _padded(op, "Refs")
    normalized = op.attr("normalized", False)
    count, distances = pd.edit_distance(guesses, references, guess_lengths, reference_lengths, normalized=normalized)
    return {"SequenceNum": LodTensor(count), "Out": LodTensor(distances)}
