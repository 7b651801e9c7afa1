"""Paddle itself runs what irtool exports. Run it with `make test-paddle`, which names the two Pythons.

It takes one recorded case in four, or all of them if EVERY_CASE is set.
"""

import os

import numpy as np
import pytest
from exporting import CASES, export
from paddle_process import PaddleFailure, PaddleProcess
from recorded import MODEL_NAMES, MODELS, assert_close, model_runs

import irtool
from irtool.ir import DType, Program, TensorType, symbol
from irtool.passes import run_passes

SUFFIXES = {"PADDLE2": ".pdmodel", "PADDLE3": ".json"}


@pytest.fixture(scope="module", params=SUFFIXES)
def paddle(request, tmp_path_factory):
    process = PaddleProcess(os.environ[request.param], tmp_path_factory.mktemp("paddle") / "log")
    process.suffix = SUFFIXES[request.param]
    yield process
    process.close()


@pytest.fixture
def path(paddle, tmp_path):
    return tmp_path / f"exported{paddle.suffix}"


@pytest.mark.parametrize("case", CASES[:: 1 if os.environ.get("EVERY_CASE") else 4], ids=lambda case: case.name)
def test_op(paddle, path, case):
    if names := export(case, path):
        results = dict(zip(names, paddle.run(path, case.inputs), strict=True))
        assert_close({name: results[name] for name in case.expected}, case.expected)


@pytest.mark.parametrize("name", MODEL_NAMES)
@pytest.mark.parametrize(("passes", "engine"), [((), "executor"), ((), "predictor"), ("kernels", "executor")])
def test_model_by_way_of_json(paddle, path, name, passes, engine):
    run_passes(program := irtool.load(MODELS / name), passes)
    irtool.save(program, between := path.with_name("between.json"))
    irtool.save(irtool.load(between) if path.suffix == ".pdmodel" else program, path)
    for inputs, expected in model_runs(name):
        assert_close(dict(zip(program.output_names, paddle.run(path, inputs, engine), strict=True)), expected)


def test_sizes_that_break_a_guess_stop_paddle(paddle, path):
    vectors = {name: TensorType(DType.f32, (symbol(name),)) for name in "ab"}
    irtool.save(Program.build(vectors, lambda a, b: {"sum": a + b}), path)
    assert paddle.run(path, dict.fromkeys("ab", np.ones(3, "float32")))[0].tolist() == [2, 2, 2]
    with pytest.raises(PaddleFailure, match="AssertOp must be true"):
        paddle.run(path, {"a": np.ones(3, "float32"), "b": np.ones(1, "float32")})
