"""What control flow and sequences must refuse or leave out. Their values are compared with Paddle's in test_ops."""

import numpy as np
import pytest
from recorded import BACKENDS, op_cases

import irtool
from irtool.ir import IrtoolError, pd

CASES = {case.name: case for case in op_cases()}


def run(name, backend="numpy", **changed):
    case = CASES[name]
    return irtool.build(case.load(), backend)(case.inputs | {key: np.asarray(x) for key, x in changed.items()})


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("name", "changed", "complaint"),
    [
        ("asserted_and_printed.0", {"x": -np.ones((2, 3), "float32")}, r"\(assert\): the program asserts"),
        ("first_pass_broadcasts.0", {"n": [0]}, "the path taken gave it no i64 of rank 1"),
        ("select_output.0", {"mask": np.int32([3])}, "the mask is outside the 3 choices"),
        ("overwritten_then_stacked.0", {"place": [0]}, "the array's elements differ along axis 0"),
        ("kept_for_each_image.0", {"n": [1]}, "outside an axis|must be at least"),
    ],
)
def test_a_run_that_paddle_cannot_finish_is_refused(backend, name, changed, complaint):
    with pytest.raises(IrtoolError, match=complaint):
        run(f"control_flow.{name}", backend, **changed)


@pytest.mark.parametrize("offsets", [[0, 2, 4], [1, 2, 5], [0, 3, 2, 5]])
def test_offsets_must_divide_the_rows(offsets):
    with pytest.raises(IrtoolError, match=r"'x\.lod' must rise from 0 to 5"):
        run("control_flow.sequences_through_a_loop.0", **{"x.lod": offsets})


def test_the_two_arms_of_a_branch_need_no_check():
    program = CASES["control_flow.branches_of_two_sizes.0"].load()
    assert not any(op.definition is pd.assert_ for op in program.body.walk())
