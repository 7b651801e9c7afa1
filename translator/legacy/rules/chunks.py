"""Scores a tagger by the chunks that it finds."""

from ....ir import pd
from ....ir.pd._segments import Segments, per_row
from ..legacy_op import LegacyOp, Outputs, rule

_OUTPUTS = ("Precision", "Recall", "F1-Score", "NumInferChunks", "NumLabelChunks", "NumCorrectChunks")


@rule("chunk_eval")
def chunk_eval(op: LegacyOp) -> Outputs:
    """The labels are padded and have lengths, or else are divided into sequences."""
    tagged, lengths = [op["Inference"], op["Label"]], op.optional("SeqLength")
    if lengths is None:
        sequences = Segments(op.lod("Label"), op["Label"].shape[0])
        tagged = [pd.transpose(sequences.padded(per_row(each)), perm=[1, 0]) for each in tagged]
        lengths = sequences.lengths
    options = op.attrs_for(pd.chunk_eval, "num_chunk_types", "chunk_scheme", "excluded_chunk_types")
    return dict(zip(_OUTPUTS, pd.chunk_eval(tagged[0], tagged[1], lengths, **options)))
