"""Losses that score a path: through the alignments of a transcript, or down a tree of classes."""

from .. import prim
from ..builtin import scan
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ..types import DType
from ._common import check_rank, positions, repeated
from ._segments import column, flat
from .activation import log_softmax, soft_relu
from .checks import assert_
from .indexing import take_along_axis
from .reduction import logsumexp, sum
from .reshaping import stack

# It stands for the logarithm of zero, whose gradient would be NaN.
_IMPOSSIBLE = -1e30


@composite
def warpctc(logits: Value, label: Value, logits_length: Value, labels_length: Value, *, blank: int = 0) -> Value:
    """The CTC loss of `logits[step, sequence, class]`. It is zero for a transcript that its steps cannot hold."""
    check_rank(logits, 3)
    check_rank(label, 2)
    steps, count, _ = logits.shape
    durations, lengths = (column(flat(prim.convert(each, DType.i64))) for each in (logits_length, labels_length))
    fits = (durations >= 0) & (durations <= steps) & (lengths >= 0) & (lengths <= label.shape[1])
    assert_(fits, message="a length exceeds the padded size")
    # The states are the labels, with a blank before, between and after them.
    width = 2 * label.shape[1] + 1
    place, doubled = positions(width, 1, 2, DType.i64), repeated(prim.convert(label, DType.i64), 1, 2)
    is_label = prim.eq(place % 2, 1) & (place < 2 * lengths)
    states = prim.where(is_label, prim.pad(doubled, axis=1, before=0, after=1), blank)

    def earlier(x: Value, by: int, fill: float) -> Value:
        return prim.slice(prim.pad(x, axis=1, before=by, after=0, value=fill), axis=1, start=0, size=width)

    may_skip = is_label & prim.ne(states, earlier(states, 2, blank))

    def advance(scores: Value, logs: Value, step: Value) -> list[Value]:
        skipping = prim.where(may_skip, earlier(scores, 2, _IMPOSSIBLE), _IMPOSSIBLE)
        arriving = logsumexp(stack([scores, earlier(scores, 1, _IMPOSSIBLE), skipping]), axis=[0])
        return [prim.where(step < durations, arriving + take_along_axis(logs, states, axis=1), scores)]

    start = prim.where(prim.eq(place, 0), prim.full(0, shape=(count, width), dtype=logits.dtype), _IMPOSSIBLE)
    (scores,) = scan([start], [log_softmax(logits), positions(steps, 0, 3, DType.i64)], advance)
    is_final = prim.eq(place, 2 * lengths) | prim.eq(place + 1, 2 * lengths)
    total = logsumexp(prim.where(is_final, scores, _IMPOSSIBLE), axis=[1], keepdim=True)
    return prim.where(total < _IMPOSSIBLE / 2, 0, -total)


@composite
def hsigmoid_loss(
    x: Value, label: Value, w: Value, bias: Value | None, path: Value | None, code: Value | None, *, num_classes: int
) -> Value:
    """`path` has the nodes above each label, and ends in negative numbers. `code` has the turn taken at each.

    Without them the tree is complete. As in Paddle, each place past the end of a path adds `log(2)`.
    """
    check_rank(x, 2)
    if path is None or code is None:
        if num_classes < 2:
            raise IrtoolError(f"a tree needs two classes or more, not {num_classes}")
        assert_((label >= 0) & (label < num_classes), message=f"a label is not one of the {num_classes} classes")
        leaf = column(flat(label)) + num_classes
        nodes = prim.concat([leaf // 2**level for level in range((num_classes - 1).bit_length())], axis=1)
        path, code = nodes // 2 - 1, nodes % 2
    is_real = prim.eq(prim.cumsum(prim.cast(path < 0, dtype=DType.i32), axis=1), 0)
    path = prim.where(is_real, path, 0)
    scores = sum(prim.take(w, path, axis=0) * prim.reshape(x, shape=(x.shape[0], 1, x.shape[1])), [2])
    scores = scores + prim.take(flat(bias), path, axis=0) if bias else scores
    scores = prim.where(is_real, prim.clamp(scores, -40.0, 40.0), 0)
    return sum(soft_relu(scores) - prim.where(prim.ne(code, 0), scores, 0), [1], keepdim=True)
