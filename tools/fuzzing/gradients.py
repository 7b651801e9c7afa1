"""The check of an op's gradients against Paddle's backward op.

Where that op is known to be wrong, finite differences of Paddle's forward op decide each element that differs.
"""

from typing import Any

import attrs
import numpy as np

from irtool.translator.files.schema import ProgramDesc

from . import forward
from .cases import FLOATS, Array, Case, Tensor
from .compare import (
    DIFFERENT,
    EQUAL,
    REFUSED_BY_PADDLE,
    UNSTABLE,
    Results,
    Verdict,
    agreeing,
    failure,
    known,
    mismatch,
    results_of,
    translated,
)
from .oracle import Answer, Oracle

NO_GRADIENT, RESULTS_ONLY = "no gradient in Paddle", "only results compared"
_MOST_ELEMENTS_TRIED = 12
# Powers of two, so that the moved input is exact. Rounding needs the long step in float32.
_STEPS = {"float32": 2.0**-9, "float64": 2.0**-20}
_SLACK = {"float32": 2e-2, "float64": 1e-4}

# Rows of docs/differences.md, and the op types of each.
WRONG_BACKWARD_OPS = {
    "a running product of complex numbers": "cumprod",
    "a backward op that is always wrong": "spectral_norm shuffle_channel",
    "an element that is overwritten": "scatter index_put unpool unpool3d",
    "a repeated edge": "graph_send_recv",
    "messages of unequal rank": "graph_send_uv",
    "true boxes in one cell": "yolov3_loss",
    "the vectors of eig": "eig",
    "a factor in a batch of one": "cholesky_solve",
    "gather along a later axis": "gather",
    "past a threshold": "mish soft_relu",
    "a running extreme of a scalar": "cummax cummin",
    "a first operand of lower rank": "elementwise_max elementwise_min",
    "a power with an axis": "elementwise_pow",
    "a scale of zero": "group_norm",
    "a small aligned box": "roi_align",
    "a unit diagonal": "triangular_solve",
    "a window beyond its sequence": "sequence_conv",
    "a transposed convolution with channels last": "conv2d_transpose",
    "an odd slice to assign to": "set_value",
    "the old lstm": "lstm",
    "lengths in both directions": "rnn",
}
ACCIDENTAL_NAN, TIED_MEDIAN = "a NaN by accident", "ties in a median"
_ROW_OF = {type: row for row, types in WRONG_BACKWARD_OPS.items() for type in types.split()}
_NAN_BY_ACCIDENT = "reduce_prod pow elementwise_pow nll_loss put_along_axis".split()


@attrs.frozen
class _Element:
    """One element of a gradient on which irtool and Paddle differ, and its `slopes` to the left and to the right."""

    name: str
    ours: np.floating[Any]
    theirs: np.floating[Any]
    slopes: Array
    is_result_finite: bool

    def allows(self, gradient: np.floating[Any]) -> bool:
        """At the edge of an op's domain there is only one slope. A step shows only the sign of a vertical one."""
        if not np.isfinite(gradient) and not self.is_result_finite:
            return True
        if not len(self.slopes):
            return False
        if np.isinf(gradient):
            return bool((self.slopes * np.sign(gradient) > 0).any())
        return bool(self.slopes.min() - self._slack <= gradient <= self.slopes.max() + self._slack)

    @property
    def is_wrong_in_paddle(self) -> bool:
        """At a kink, Paddle may rightly give anything between the slopes. Elsewhere the closer of the two is right."""
        if not self.allows(self.theirs):
            return True
        if not np.isfinite([self.ours, self.theirs, *self.slopes]).all() or not len(self.slopes):
            return False
        is_kink = np.ptp(self.slopes) > 2 * self._slack
        return not is_kink and bool(abs(self.ours - self.slopes.mean()) < abs(self.theirs - self.slopes.mean()))

    @property
    def _slack(self) -> float:
        return _SLACK[self.ours.dtype.name] * (1 + float(np.abs(self.slopes).max()))

    def __str__(self) -> str:
        return f"{self.name} is {self.ours}, not {self.theirs}; the slopes are {self.slopes}"


def judge(case: Case, oracle: Oracle) -> Verdict:
    if case.known:  # finite differences of a forward op that is wrong would show nothing
        verdict = forward.judge(case, oracle)
        return Verdict(RESULTS_ONLY) if verdict.name == EQUAL else verdict
    for name, tensor in case.fed.items():  # nothing has a slope at an infinity or a NaN
        case = case.changed(name, np.asarray(np.nan_to_num(tensor.array, posinf=6, neginf=-4)))
    plain = oracle.run(case)
    if isinstance(plain, str):
        return Verdict(REFUSED_BY_PADDLE, plain)
    seeds = _seeds(case, plain.results)
    answer = oracle.run(case, seeds) if seeds else "it has no float output"
    if isinstance(answer, str) or set(answer.results) <= set(plain.results):
        return Verdict(NO_GRADIENT, answer if isinstance(answer, str) else "")
    fetches = [name for name in answer.results if not name.endswith(".lod")]
    both_ways = attrs.evolve(case, tensors=case.tensors | seeds, fetches=fetches)
    verdict = Verdict(EQUAL)
    for symbolic in False, True:
        try:
            results = results_of(translated(both_ways, answer.program, symbolic), both_ways)
        except Exception as error:
            return failure(error)
        verdict = _compare(case, seeds, results, answer, oracle)
        if verdict.name == DIFFERENT:
            return verdict if _is_repeatable(case, seeds, answer, oracle) else Verdict(UNSTABLE, verdict.detail)
    return verdict


def _seeds(case: Case, results: Results) -> dict[str, Tensor]:
    """A gradient for each float output, divided into the same sequences."""
    rng, seeds = np.random.default_rng(0), {}
    for name in case.fetches:
        output = results[name]
        if output.real.dtype.name in FLOATS and name not in case.tensors:
            levels = [results[key].tolist() for key in (f"{name}.lod.lod", f"{name}.lod") if key in results]
            seed = np.asarray(rng.standard_normal(output.shape))
            if output.dtype.kind == "c":
                seed = seed + 1j * rng.standard_normal(output.shape)
            seeds[f"{name} seed"] = Tensor(np.asarray(seed, output.dtype), levels=levels)
    return seeds


def _compare(case: Case, seeds: dict[str, Tensor], results: Results, answer: Answer, oracle: Oracle) -> Verdict:
    elements = []
    is_result_finite = all(np.isfinite(answer.results[name]).all() for name in case.fetches)
    for name, theirs in answer.results.items():
        found = mismatch(results, {name: theirs})
        source, mark, _ = name.partition("@GRAD")
        if not found or (mark and name.endswith(".lod")):
            continue
        ours = results.get(name)
        if not mark or ours is None or ours.shape != theirs.shape or ours.dtype != theirs.dtype:
            return Verdict(DIFFERENT, found)
        if case.type == "nanmedian" and _differ_only_among_ties(case.tensors[source].array, ours, theirs):
            return known(TIED_MEDIAN)
        directions: tuple[complex, ...] = (1, 1j) if ours.dtype.kind == "c" else (1,)
        for direction in directions:
            a, b = (np.asarray(gradient / direction).real for gradient in (ours, theirs))
            for place in map(tuple, np.argwhere(~agreeing(a, b))[:_MOST_ELEMENTS_TRIED].tolist()):
                slopes = _one_sided_slopes(case, _taken(seeds, answer.program), source, place, direction, oracle)
                found_slopes = slopes[~np.isnan(slopes)]
                elements.append(_Element(f"{name}{list(place)}", a[place], b[place], found_slopes, is_result_finite))
    return _verdict_on(case.type, elements)


def _verdict_on(type: str, elements: list[_Element]) -> Verdict:
    """irtool's must all be derivatives. And it must follow Paddle at kinks, unless Paddle is wrong elsewhere too."""
    if not elements:
        return Verdict(EQUAL)
    for element in elements:
        if not element.allows(element.ours):
            return Verdict(DIFFERENT, str(element))
    if type in _NAN_BY_ACCIDENT and all(np.isnan(element.theirs) for element in elements):
        return known(ACCIDENTAL_NAN, str(elements[0]))
    if type in _ROW_OF and any(element.is_wrong_in_paddle for element in elements):
        return known(_ROW_OF[type], str(elements[0]))
    return Verdict(DIFFERENT, str(elements[0]))


def _differ_only_among_ties(x: Array, ours: Array, theirs: Array) -> bool:
    groups = np.unique(x, return_inverse=True)[1].ravel()
    return bool(np.allclose(np.bincount(groups, ours.ravel()), np.bincount(groups, theirs.ravel()), atol=1e-5))


def _taken(seeds: dict[str, Tensor], program: bytes) -> dict[str, Tensor]:
    """Some backward ops take the gradient of only their main output."""
    backward = [op for op in ProgramDesc.FromString(program).blocks[0].ops if b"_grad" in op.type]
    read = {name.decode() for op in backward for slot in op.inputs for name in slot.arguments}
    return {seed: x for seed, x in seeds.items() if not backward or read & {seed, seed.replace(" seed", "@GRAD")}}


def _one_sided_slopes(
    case: Case, seeds: dict[str, Tensor], source: str, place: tuple[int, ...], direction: complex, oracle: Oracle
) -> Array:
    """How the seeded sum of the outputs changes as one element falls, and as it rises, along 1 or along i."""
    x = case.tensors[source].array
    step = _STEPS[x.real.dtype.name]

    def outputs(shift: float) -> Results | None:
        moved = x.copy()
        moved[place] += shift * direction
        answer = oracle.run(case.changed(source, moved))
        return None if isinstance(answer, str) else answer.results

    def slope(before: Results | None, after: Results | None) -> float:
        total = 0.0
        for name, seed in seeds.items():
            output = name.removesuffix(" seed")
            if before is None or after is None or before[output].shape != after[output].shape:
                return np.nan
            is_unmoved = (before[output] == after[output]) | (np.isnan(before[output]) & np.isnan(after[output]))
            with np.errstate(all="ignore"):
                change = np.where(is_unmoved, 0, after[output] * np.float64(1) - before[output])
                total += np.sum(change * seed.array.conj()).real
        return total / step

    below, here, above = map(outputs, (-step, 0, step))
    return np.array([slope(below, here), slope(here, above)])


def _is_repeatable(case: Case, seeds: dict[str, Tensor], answer: Answer, oracle: Oracle) -> bool:
    oracle.restart()
    again = oracle.run(case, seeds)
    return isinstance(again, Answer) and not mismatch(again.results, answer.results)
