"""Decides whether a written model computes what its original does, or that the inputs at hand cannot tell."""

from collections.abc import Mapping, Sequence

import attrs
import numpy as np

from .._draws import random_outputs
from .._onnx_file import OnnxFile
from .._verify import Difference, Form, check_same_inputs, differences, fitting_inputs, unoptimized, with_draws_of
from ..backends.model import checked_feeds
from ..ir import IrtoolError, Program
from ..ir.types import Array

Arrays = Mapping[str, Array]
Trial = tuple[Arrays, Arrays]  # inputs, and the original's results
_NUDGE = 1e-6  # about the error that float32 gathers over a few layers
_SCATTER = 10  # one nudge shows only roughly how far another would move a result
_FEWEST_NUDGED = 8  # a smaller tensor may hold sizes
_INK = 2  # black and white, in an image that has been normalised


@attrs.frozen
class Verdict:
    is_verified: bool
    detail: str


def verdict(original: Program, written: Form | OnnxFile, given: Arrays | None, tolerance: float) -> Verdict:
    """Raises if the two differ. Without `given` inputs it takes random ones, which some models cannot use."""
    check_same_inputs(Form(original, unoptimized), written)
    written = with_draws_of(original, written)
    if given is not None:
        feeds = checked_feeds(original, given)
        return _compared(original, written, [(feeds, unoptimized(original)(feeds))], tolerance)
    try:
        trials = _random_trials(original)
    except IrtoolError as error:
        return Verdict(False, f"it does not run on random inputs ({error}); give --inputs")
    (noise, on_noise), (_, on_marks) = trials
    result = _compared(original, written, trials, tolerance)
    if noise and _are_equal(on_noise, on_marks):
        return Verdict(False, "random inputs all give the same results; give --inputs")
    return result


def _random_trials(original: Program) -> list[Trial]:
    """At the first size that it runs on. A table of positions, say, is too short for some."""
    failure = IrtoolError("no size that was tried fits")
    for noise, more_noise in fitting_inputs(original, original):
        try:
            return [(feeds, unoptimized(original)(feeds)) for feeds in (noise, _with_marks(more_noise))]
        except IrtoolError as error:
            failure = error
    raise failure


def _compared(original: Program, written: Form | OnnxFile, trials: Sequence[Trial], tolerance: float) -> Verdict:
    agreeing: dict[str, list[Difference]] = {name: [] for name in original.output_names}
    near_zero, unstable, drawn = [], [], random_outputs(original)
    for feeds, expected in trials:
        for name, found in differences(expected, written.run(feeds)).items():
            if found.is_within(tolerance):
                agreeing[name].append(found)
            elif name in drawn:
                unstable.append(f"'{name}' depends on random numbers, and the written model draws its own")
            elif found.is_near_zero:
                near_zero.append(name)
            elif found.error > _SCATTER * _instability(original, feeds, expected, name):
                raise IrtoolError(f"the output '{name}' differs: {found.text}")
            else:
                unstable.append(f"'{name}' differs ({found.text}), but rounding moves the original's about as far")
    if unstable:
        return Verdict(False, unstable[0])
    for name in near_zero:
        if all(found.is_near_zero for found in agreeing[name]):
            return Verdict(False, f"'{name}' is too near zero to compare on these inputs; give others with --inputs")
    worst = max((found for each in agreeing.values() for found in each), key=lambda found: found.error)
    return Verdict(True, worst.text)


def _with_marks(noise: Arrays) -> Arrays:
    """Each image becomes a band of black marks on white. A text detector gives zeros for noise, but not for this."""
    feeds = dict(noise)
    for name, array in noise.items():
        if array.dtype == "float32" and array.ndim == 4 and array.shape[1] in (1, 3) and array.shape[2] >= 8:
            height = array.shape[2]
            band = slice(height * 3 // 8, height * 5 // 8)
            feeds[name] = np.full_like(array, _INK)
            feeds[name][:, :, band] = _INK * np.sign(array[:, :1, band])
    return feeds


def _instability(program: Program, feeds: Arrays, expected: Arrays, output: str) -> float:
    """A quantised model rounds at each layer, so the least change to a sum can move its results by far more."""
    random, nudged = np.random.default_rng(0), program.copy()

    def nudge(array: Array) -> Array:
        if array.dtype != "float32" or array.size < _FEWEST_NUDGED:
            return array
        return array * (1 + _NUDGE * random.standard_normal(array.shape, "float32"))

    for name in program.parameters:
        nudged.weights[name] = nudge(program.weights[name])
    results = unoptimized(nudged)({name: nudge(feed) for name, feed in feeds.items()})
    return differences(expected, results)[output].error


def _are_equal(a: Arrays, b: Arrays) -> bool:
    return all(np.array_equal(a[name], b[name], equal_nan=True) for name in a)
