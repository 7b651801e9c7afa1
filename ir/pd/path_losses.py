"""Losses that score a path: through the alignments of a transcript, or down a tree of classes."""

import math

from .. import prim
from ..builtin import scan
from ..core import Value
from ..errors import IrtoolError
from ..opdef import composite
from ..types import DType
from ._common import check_rank, positions, repeated
from ._places import checked
from ._segments import column, flat
from .activation import log_softmax, soft_relu
from .checks import assert_
from .indexing import take_along_axis
from .reduction import logsumexp, sum
from .reshaping import stack

# It stands for the logarithm of zero, whose gradient would be NaN.
_IMPOSSIBLE = -1e30


def _earlier(x: Value, by: int, fill: float) -> Value:
    """For each state, what the one `by` places before it has."""
    return prim.slice(prim.pad(x, axis=1, before=by, after=0, value=fill), axis=1, start=0, size=x.shape[1])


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
    may_skip = is_label & prim.ne(states, _earlier(states, 2, blank))

    def advance(scores: Value, logs: Value, step: Value) -> list[Value]:
        skipping = prim.where(may_skip, _earlier(scores, 2, _IMPOSSIBLE), _IMPOSSIBLE)
        arriving = logsumexp(stack([scores, _earlier(scores, 1, _IMPOSSIBLE), skipping]), axis=[0])
        return [prim.where(step < durations, arriving + take_along_axis(logs, states, axis=1), scores)]

    start = prim.where(prim.eq(place, 0), prim.full(0, shape=(count, width), dtype=logits.dtype), _IMPOSSIBLE)
    (scores,) = scan([start], [log_softmax(logits), positions(steps, 0, 3, DType.i64)], advance)
    is_final = prim.eq(place, 2 * lengths) | prim.eq(place + 1, 2 * lengths)
    total = logsumexp(prim.where(is_final, scores, _IMPOSSIBLE), axis=[1], keepdim=True)
    return prim.where(total < _IMPOSSIBLE / 2, 0, -total)


@composite
def warprnnt(
    input: Value,
    label: Value,
    input_lengths: Value,
    label_lengths: Value,
    *,
    blank: int = 0,
    fastemit_lambda: float = 0.0,
) -> Value:
    """The transducer loss of `input[sequence, step, labels so far, class]`.

    As on Paddle's CPU, the input holds logarithms of probabilities, and no softmax is applied.
    Only Paddle's backward op reads `fastemit_lambda`.
    """
    check_rank(input, 4)
    check_rank(label, 2)
    count, steps, width, classes = input.shape
    prim.require_equal(label.shape[1] + 1, width, f"the labels {label.type} do not fit {input.type}")
    durations, lengths = (column(flat(prim.convert(each, DType.i64))) for each in (input_lengths, label_lengths))
    fits = (durations >= 1) & (durations <= steps) & (lengths >= 0) & (lengths < width)
    assert_(fits, message="a sequence has no steps, or a length exceeds the padded size")
    # A move takes a step or emits a label. So the states that so many moves reach depend only on those before them.
    moves, place = positions(steps + width - 1, 0, 3, DType.i64), positions(width, 1, 2, DType.i64)
    step = moves - place
    states = (positions(count, 0, 2, DType.i64) * steps + prim.clamp(step, 0, steps - 1)) * width + place

    def scores_of(symbols: Value, is_allowed: Value) -> Value:
        logs = prim.take(flat(input), states * classes + checked(symbols, classes), axis=0, checked=False)
        return prim.where(is_allowed & (step >= 0) & (step < durations), prim.maximum(logs, _IMPOSSIBLE), _IMPOSSIBLE)

    labels = prim.pad(prim.convert(label, DType.i64), axis=1, before=0, after=1)
    waiting = scores_of(prim.full(blank, shape=(), dtype=DType.i64), place <= lengths)
    emitting = scores_of(prim.where(place < lengths, labels, 0), place < lengths)

    def advance(scores: Value, wait: Value, emit: Value, move: Value) -> list[Value]:
        arriving = logsumexp(stack([scores + wait, _earlier(scores + emit, 1, _IMPOSSIBLE)]), axis=[0])
        return [prim.where(move < durations + lengths, arriving, scores)]

    start = prim.where(prim.eq(place, 0), prim.full(0, shape=(count, width), dtype=input.dtype), _IMPOSSIBLE)
    (scores,) = scan([start], [waiting, emitting, moves], advance)
    total = flat(take_along_axis(scores, lengths, axis=1))
    return prim.where(total < _IMPOSSIBLE / 2, math.inf, -total)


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
