"""Whole models on a GPU, and what a call asks of the driver."""

import concurrent.futures
import gc
import math

import numpy as np
import pytest
from claimed_cases import CASES as CLAIMED
from claimed_cases import recurrent
from control_cases import CASES, rows
from programs import program_of
from recorded import MODEL_NAMES, MODELS, assert_close, model_runs

import irtool
from irtool.backends.triton import timing, tuning
from irtool.ir import DType, IrtoolError, pd, prim

pytestmark = pytest.mark.triton
RNG = np.random.default_rng(0)


def on_gpu(program, **options):
    return irtool.build(program, "triton", device="cuda", **options)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_models_give_paddles_results_when_launched_recorded_and_replayed(name):
    model = on_gpu(irtool.load(MODELS / name))
    for inputs, expected in model_runs(name) * 3:
        assert_close(model(inputs), expected)


def test_a_new_size_compiles_nothing_and_a_repeated_one_is_one_graph(counting):
    model = on_gpu(program := irtool.load(MODELS / "segmenter"))
    (inputs, _), (other, _) = model_runs("segmenter")
    with counting() as calls:
        model(other), model(inputs), model(inputs)
    assert calls["cuModuleLoadData"] == calls["pageable copy"] == calls["cuCtxSynchronize"] == 0
    assert calls["cuStreamSynchronize"] == 3
    changed = {"image": -inputs["image"]}
    with counting() as calls:
        results = model(changed)
    copies = {"cuMemcpyHtoDAsync": 1, "cuMemcpyDtoHAsync": len(results)}
    assert calls == copies | {"cuGraphLaunch": 1, "cuStreamSynchronize": 1}
    assert_close(results, irtool.build(program)(changed))


def test_a_bad_index_is_reported_within_the_one_wait(counting):
    feeds = {"x": np.float32([1, 2, 3]), "at": np.array([2, 0])}
    model = on_gpu(program_of(lambda x, at: prim.take(x, at, axis=0), feeds))
    with pytest.raises(IrtoolError, match="outside an axis of size 3"):
        model(feeds | {"at": np.array([0, 3])}, on_device=True)
    with counting() as calls:
        assert model(feeds)["y"].tolist() == [3, 1]
    assert calls["cuStreamSynchronize"] == 1


@pytest.mark.parametrize("name", CASES)
def test_control_flow_agrees_with_numpy_as_sizes_rise_and_fall(name):
    model, reference = on_gpu(CASES[name]), irtool.build(CASES[name])
    for count in 1, 7, 7, 7, 200, 2, 131, 7:
        feeds = {"x": rows(count)["x"] * RNG.uniform(0.9, 1.1, 3).astype("float32")}
        assert_close(model(feeds), reference(feeds))


def test_the_runs_around_a_host_op_replay(counting):
    def body(x):
        inverse = pd.inverse(pd.matmul(pd.softmax(x), x))
        return pd.softmax(pd.matmul(inverse, x))

    feeds = {"x": np.eye(4, dtype="float32") * 3}
    model = on_gpu(program := program_of(body, feeds))
    model(feeds), model(feeds)
    with counting() as calls:
        assert_close(model(feeds), irtool.build(program)(feeds))
    assert (calls["cuGraphLaunch"], calls["cuLaunchKernel"]) == (2, 0)


def test_a_detector_is_one_graph_and_sends_back_only_its_result(counting):
    program, feeds = CLAIMED["multiclass_cut"]
    model = on_gpu(program)
    model(feeds), model(feeds)
    with counting() as calls:
        results = model(feeds)
    assert (calls["cuGraphLaunch"], calls["cuLaunchKernel"]) == (1, 0)
    assert calls["cuMemcpyHtoDAsync"] == len(feeds) and calls["cuMemcpyDtoHAsync"] == 1 + len(results)


@pytest.mark.parametrize(("mode", "width", "most_calls"), [("LSTM", 20, 20), ("GRU", 129, 50)], ids=["kernel", "scan"])
def test_a_recurrent_layer_of_a_new_length_launches_nothing_for_each_step(counting, mode, width, most_calls):
    program, feeds = recurrent(mode, width, steps=255)
    model = on_gpu(program)
    model(feeds), model(feeds | {"x": feeds["x"][:127]})
    feeds["x"] = -feeds["x"][:203]
    with counting() as calls:
        results = model(feeds)
    assert_close(results, irtool.build(program)(feeds))
    assert calls["cuGraphCreate"] == 0 and calls["cuStreamSynchronize"] == 1 and calls.total() < most_calls


def test_many_threads_share_many_models():
    models = [on_gpu(program_of(lambda x, op=op: op(pd.cumsum(x, 1)), rows(7), [7])) for op in (pd.abs, pd.square)]

    def holds(seed):
        x = np.random.default_rng(seed).integers(-9, 9, (1 + seed % 5, 3)).astype("float32")
        return np.array_equal(models[seed % 2]({"x": x})["y"], (np.square if seed % 2 else np.abs)(x.cumsum(1)))

    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(pool.map(holds, range(2000)))


def test_a_driver_error_is_named_and_the_model_still_works(simulator):
    def square(x):
        return [prim.full(value, shape=(x.shape[0],) * 2, dtype=DType.f64) for value in (1, 2)]

    model = on_gpu(program_of(square, rows(7), dynamic=[7]))
    with pytest.raises(IrtoolError, match=r"cuMemAlloc failed: gpusim: out of (host )?memory \(2\)"):
        model(rows(46000))
    assert model(rows(2))["b"].tolist() == [[2, 2], [2, 2]]


def test_a_dropped_model_gives_its_memory_back_at_once(counting):
    gc.collect(), gc.disable()
    try:
        with counting() as calls:
            model = on_gpu(CASES["swapping_scan"])
            model(rows(9)), model(rows(9)), model(rows(99))
            del model
    finally:
        gc.enable()
    assert calls["cuMemFree"] == calls["cuMemAlloc"] > 0


def test_autotuning_keeps_the_fastest_tiles_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(timing, "_LAUNCHES_TIMED", 1)
    x, timed, seconds = RNG.standard_normal((70, 40), "float32"), [], tuning.seconds
    program = program_of(lambda x: pd.matmul(x, x, transpose_y=True), {"x": x})

    def favouring_small_tiles(variant, *arguments):
        timed.append(variant.binary.tiles)
        assert seconds(variant, *arguments) > 0
        return math.prod(timed[-1].blocks)

    monkeypatch.setattr(tuning, "seconds", favouring_small_tiles)
    for _ in range(2):
        model = on_gpu(program, autotune=True)
        for _ in range(2):
            assert_close(model({"x": x}), {"y": x @ x.T})
        (kept,) = tuning.cache_folder().iterdir()
        assert kept.read_text() == repr(min(timed, key=lambda tiles: math.prod(tiles.blocks)))
        assert len(timed) == len(set(timed)) > 3
