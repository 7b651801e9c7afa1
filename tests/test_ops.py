"""Every legacy op against what Paddle 2.6.2 computed for it."""

import pytest
from recorded import BACKENDS, assert_close, op_cases

import irtool
from irtool.ir import parse
from irtool.passes import run_passes
from irtool.translator.desc import read_program
from irtool.translator.legacy_op import RULES

CASES = op_cases()
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


@each_case
@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("sizes", ["symbolic", "pinned"])
def test_matches_paddle(case, backend, sizes):
    model = irtool.build(case.load(), backend, shapes=case.shapes if sizes == "pinned" else None)
    assert_close(model(case.inputs), case.expected)


@each_case
def test_text_reads_back_at_every_stage(case):
    program = case.load()
    assert str(parse(str(program))) == str(program)
    for passes in "decompose", "kernels":
        run_passes(program, passes)
        assert str(parse(str(program))) == str(program)


def test_every_rule_has_a_recorded_case():
    recorded = {op.type for case in CASES for block in read_program(case.data) for op in block.ops}
    assert set(RULES) - recorded == set()
