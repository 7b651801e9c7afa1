"""The path that a real GPU takes, against a stub driver."""

import math

import numpy as np
import pytest
from recorded import MODEL_NAMES, MODELS, assert_close, model_runs
from stub_driver import StubDriver

import irtool
from irtool.backends.build import triton_model
from irtool.backends.runtime.cuda import find_gpu
from irtool.backends.triton import tuning
from irtool.backends.triton.tuning import TuningGpu
from irtool.ir import DType, Program, TensorType, pd

pytestmark = pytest.mark.triton


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_launches_give_paddles_results_and_a_new_size_compiles_nothing(driver, name):
    model = triton_model(irtool.load(MODELS / name), driver.gpu)
    loaded = driver.calls["cuModuleLoadData"]
    for inputs, expected in model_runs(name):
        assert_close(model(inputs), expected)
    assert model.device == "the GPU Stub (sm_90)"
    assert driver.calls["cuModuleLoadData"] == loaded > 0
    assert driver.depth == 0


def test_a_repeated_shape_replays_a_graph_in_the_same_memory(driver):
    program = irtool.load(MODELS / "segmenter")
    model, ((inputs, _), _) = triton_model(program, driver.gpu), model_runs("segmenter")
    model(inputs), model(inputs)
    before = driver.calls.copy()
    other = {"image": -inputs["image"]}
    assert_close(model(other), irtool.build(program)(other))
    new = driver.calls - before
    assert (new["cuGraphLaunch"], new["cuLaunchKernel"], new["cuMemAlloc"]) == (1, 0, 0)


def test_a_driver_error_is_named_and_the_model_still_works(driver):
    model, ((inputs, expected), _) = (
        triton_model(irtool.load(MODELS / "segmenter"), driver.gpu),
        model_runs("segmenter"),
    )
    limit, driver.memory_limit = driver.memory_limit, 64
    with pytest.raises(irtool.IrtoolError, match=r"cuMemAlloc.* failed: the stub refused \(2\)"):
        model(inputs)
    driver.memory_limit = limit
    assert_close(model(inputs), expected)


def test_no_driver_means_no_gpu(tmp_path):
    assert find_gpu(str(tmp_path / "absent.so")) is None


def test_autotuning_keeps_the_fastest_tiles_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(tuning, "_LAUNCHES_TIMED", 1)
    x, timed, seconds = np.random.default_rng(0).standard_normal((70, 40), "float32"), [], TuningGpu._seconds
    program = Program.build({"x": TensorType(DType.f32, x.shape)}, lambda x: {"y": pd.matmul(x, x, transpose_y=True)})

    def favouring_small_tiles(gpu, variant, launch):
        timed.append(variant[1].tiles)
        assert seconds(gpu, variant, launch) > 0
        return math.prod(timed[-1].blocks)

    monkeypatch.setattr(TuningGpu, "_seconds", favouring_small_tiles)
    for process in "first", "second":
        (tmp_path / process).mkdir()
        model = triton_model(program, (gpu := StubDriver(tmp_path / process, monkeypatch, TuningGpu).gpu))
        for _ in range(2):
            assert_close(model({"x": x}), {"y": x @ x.T})
        assert [binary.tiles for _, binary in gpu._chosen.values()] == [min(timed, key=lambda t: math.prod(t.blocks))]
        assert len(timed) == len(set(timed)) > 3
