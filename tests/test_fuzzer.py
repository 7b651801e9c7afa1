"""The fuzzer's own parts, with recorded cases standing in for a live Paddle."""

import sys
from pathlib import Path

import attrs
import numpy as np
import pytest
from recorded import op_cases

from irtool.translator.files.schema import ProgramDesc
from irtool.translator.legacy.legacy_op import RULES

sys.path.append(str(Path(__file__).parents[1] / "tools"))
from fuzz_ops import drawn_cases, judge
from fuzzing.cases import GENERATORS, Case, Tensor
from fuzzing.oracle import Answer


@attrs.define
class ScriptedOracle:
    answers: list

    def run(self, case):
        return self.answers.pop(0)

    def restart(self):
        pass


def recorded_relu():
    recorded = next(case for case in op_cases() if case.name == "elementwise.relu.0")
    desc = ProgramDesc.FromString(recorded.data)
    del desc.blocks[0].ops[2], desc.blocks[0].ops[0]  # the fetch and the feed
    case = Case("relu", {"X0": Tensor(recorded.inputs["X0"])}, {"X": ["X0"]}, {"Out": ["Out.0"]}, ["Out.0"], {})
    return case, lambda change: Answer(desc.SerializeToString(), {"Out.0": change(recorded.expected["Out.0"])})


def test_every_generator_draws_cases_of_a_supported_op():
    assert set(GENERATORS) <= set(RULES)
    for type in GENERATORS:
        assert {case.type for case in drawn_cases(type, 2, seed=0)} == {type}


@pytest.mark.parametrize("change", [lambda x: x * 1.001, np.float64, np.ravel, lambda x: x * np.nan])
def test_verdicts(change):
    case, answer = recorded_relu()
    right, wrong = answer(np.copy), answer(change)
    assert judge(case, ScriptedOracle([right]))[0] == "equal"
    assert judge(case, ScriptedOracle([wrong, wrong]))[0] == "DIFFERENT"
    assert judge(case, ScriptedOracle([wrong, right]))[0] == "unstable in Paddle"
    assert judge(case, ScriptedOracle(["it crashed"]))[0] == "refused by Paddle"
    assert judge(case.unless(True, "by design"), ScriptedOracle([wrong]))[0] == "known: by design"
