"""Decides whether a written model computes what its original does, or that the inputs at hand cannot tell."""

from collections.abc import Mapping

import attrs
import numpy as np

from .._onnx_file import OnnxFile
from .._verify import Difference, Form, check_same_inputs, differences, fitting_inputs, unoptimized
from ..backends.model import checked_feeds
from ..ir import IrtoolError, Program
from ..ir.types import Array

_NUDGE = 1e-6  # about the error that float32 gathers over a few layers


@attrs.frozen
class Verdict:
    is_verified: bool
    detail: str


def verdict(
    original: Program, written: Form | OnnxFile, given: Mapping[str, Array] | None, tolerance: float
) -> Verdict:
    """Raises if the two differ. Without `given` inputs it takes random ones, which some models cannot use."""
    check_same_inputs(Form(original, unoptimized), written)
    model = unoptimized(original)
    if given is not None:
        feeds, is_constant = checked_feeds(original, given), False
        expected = model(feeds)
    else:
        try:
            feeds, other_feeds = fitting_inputs(original, original)
            expected, other_results = model(feeds), model(other_feeds)
        except IrtoolError as error:
            return Verdict(False, f"it does not run on random inputs ({error}); give --inputs")
        is_constant = bool(feeds) and _are_equal(expected, other_results)

    found = differences(expected, written.run(feeds))
    wrong = {name: each for name, each in found.items() if not each.is_within(tolerance)}
    if wrong:
        return _inconclusive(wrong, differences(expected, unoptimized(original)(_nudged(feeds))), tolerance)
    if is_constant:
        return Verdict(False, "random inputs all give the same results; give --inputs")
    return Verdict(True, max(found.values(), key=lambda each: each.error).text)


def _inconclusive(wrong: Mapping[str, Difference], unstable: Mapping[str, Difference], tolerance: float) -> Verdict:
    """Raises unless the original itself explains each difference. `unstable` has what rounding does to its results."""
    for name, each in wrong.items():
        if not each.is_near_zero and unstable[name].is_within(tolerance):
            raise IrtoolError(f"the output '{name}' differs: {each.text}")
    name, each = next(iter(wrong.items()))
    if each.is_near_zero:
        return Verdict(False, f"'{name}' is too near zero to compare on these inputs; give others with --inputs")
    return Verdict(False, f"'{name}' differs ({each.text}), but so does the original's if its inputs are rounded")


def _are_equal(a: Mapping[str, Array], b: Mapping[str, Array]) -> bool:
    return all(np.array_equal(a[name], b[name], equal_nan=True) for name in a)


def _nudged(feeds: Mapping[str, Array]) -> dict[str, Array]:
    """A quantised model rounds at each layer, so the least change to its input moves its results by far more."""
    random, nudged = np.random.default_rng(0), dict(feeds)
    for name, feed in feeds.items():
        if feed.dtype == "float32":
            nudged[name] = np.asarray(feed * (1 + _NUDGE * random.standard_normal(feed.shape)), feed.dtype)
    return nudged
