"""The edit distance, of padded rows and of sequences."""

from .cases import Case, Draw, Tensor, draws


@draws("edit_distance")
def edit_distance(d: Draw) -> Case:
    count, normalized, is_padded = d.integer(1, 3), d.flag(), d.flag()
    inputs: dict[str, object] = {}
    for slot, shortest in ("Hyps", 0), ("Refs", int(normalized)):
        if is_padded:
            width = d.integer(1, 6)
            inputs[slot] = d.whole(0, 3, count, width, dtype="int64")
            inputs[f"{slot}Length"] = d.whole(shortest, width + 1, count, dtype="int64")
        else:
            offsets = d.offsets(shortest, count)
            inputs[slot] = Tensor(d.whole(0, 3, offsets[-1], 1, dtype="int64"), levels=[offsets])
    return d.case("SequenceNum Out", inputs, normalized=normalized)
