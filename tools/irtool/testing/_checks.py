"""What must hold of any pass."""

from collections.abc import Mapping, Sequence

import numpy as np
from hypothesis import HealthCheck, given, settings
from hypothesis.strategies import SearchStrategy

from ..ir import IrtoolError, Program, parse
from ..ir.arguments import checked
from ..ir.arrays import as_pairs, is_float, widened
from ..ir.rebuild import pin
from ..ir.types import Array
from ..passes import run_passes
from ..passes.manager import Pass
from ._programs import Case, programs

# Relative to the largest expected value, or to 1. bfloat16 has three bits fewer than float16.
_TOLERANCES = {"bfloat16": 1.6e-1, "float16": 2e-2, "float32": 1e-4, "float64": 1e-9}


@checked
def assert_same(actual: Mapping[str, Array], expected: Mapping[str, Array]) -> None:
    """The same names, dtypes and shapes; equal integers; and floats that differ only by rounding."""
    np.testing.assert_equal(list(actual), list(expected))
    for name, wanted in expected.items():
        got = actual[name]
        np.testing.assert_equal((got.dtype, got.shape), (wanted.dtype, wanted.shape), name)
        got, wanted = as_pairs(got), as_pairs(wanted)
        if is_float(wanted.dtype):
            tolerance = _TOLERANCES[wanted.dtype.name]
            got, wanted = widened(got), widened(wanted)
            scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=1))
            np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)


@checked
def check_pass(
    passes: str | Pass | Sequence[str | Pass], cases: SearchStrategy[Case] | None = None, *, examples: int | None = None
) -> None:
    """Fail, with a small program, unless the passes keep random programs valid and their results the same."""

    def after_passes(program: Program) -> Program:
        changed = parse(str(program))
        changed.weights = program.weights.copy()
        run_passes(changed, [passes] if callable(passes) else passes)
        return changed

    @settings(max_examples=examples or settings().max_examples, deadline=None, suppress_health_check=list(HealthCheck))
    @given(programs() if cases is None else cases)
    def keeps_meaning(case: Case) -> None:
        changed = after_passes(case.program)
        try:
            actual = Case(changed, case.feeds).evaluate()
        except IrtoolError:
            if all(array.size for array in case.feeds.values()):
                raise
            # Passes may take an unknown size to be at least 1. For an empty input a model pins it before they run.
            shapes = {name: array.shape for name, array in case.feeds.items()}
            actual = Case(after_passes(pin(case.program, shapes)), case.feeds).evaluate()
        assert_same(actual, case.evaluate())

    keeps_meaning()
