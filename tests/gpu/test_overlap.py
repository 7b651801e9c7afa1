"""Kernels that start while the one before them is ending, on a stream and in a graph."""

import ctypes
import json
import sys

import attrs
import numpy as np
import pytest
from environments import run
from programs import program_of
from recorded import assert_close

import irtool
from irtool.backends.runtime.gpu.device import Gpu
from irtool.backends.runtime.gpu.driver import call, cu
from irtool.ir import IrtoolError, pd

pytestmark = pytest.mark.triton
RNG = np.random.default_rng(0)
THRICE = """
import numpy as np, irtool
from irtool.backends.runtime.gpu.device import Gpu
from irtool.ir import DType, TensorType, pd
Gpu.check_toolkit = lambda *_: None  # the simulator runs what any ptxas makes, whatever version it claims to be
program = irtool.Program.build({"x": TensorType(DType.f32, (16, 16))}, lambda x: {"y": pd.matmul(pd.softmax(x), x)})
model, x = irtool.build(program, "triton", device="cuda"), np.full((16, 16), 3, "float32")
assert all(np.allclose(model({"x": x})["y"], x) for _ in range(3))
"""


@pytest.fixture(autouse=True)
def hopper(gpu):
    if gpu.capability < 90:
        pytest.skip("launches overlap on sm_90 and later")


@pytest.fixture
def overlapped(simulator):
    """How many kernels overlap in one call of a model."""
    simulator.gpusimCalls.restype = ctypes.c_uint64

    def count(model, feeds):
        before = simulator.gpusimCalls(b"overlapped launch")
        model(feeds)
        return simulator.gpusimCalls(b"overlapped launch") - before

    return count


def square():
    return {"x": RNG.standard_normal((48, 48), "float32")}


def chain():
    """Three kernels, each of which reads what the one before it wrote."""
    return program_of(lambda x: pd.softmax(pd.matmul(pd.softmax(x), x)), square())


def on_gpu(program, **options):
    return irtool.build(program, "triton", device="cuda", **options)


def test_overlap_changes_no_bit_when_launched_recorded_and_replayed():
    program = chain()
    model, serial = on_gpu(program), on_gpu(program, without=["launch-overlap"])
    for _ in range(4):
        feeds = square()
        results = model(feeds)
        assert_close(results, irtool.build(program)(feeds))
        np.testing.assert_array_equal(results["y"], serial(feeds)["y"])


def test_a_function_follows_the_size_and_the_stream_of_each_call(gpu):
    program = program_of(lambda x: pd.softmax(x), {"x": np.ones((7, 48), "float32")}, dynamic=[7])
    model = on_gpu(program)
    with gpu.current():
        stream = call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
    for rows, handle in (3, None), (900, int(stream)), (200, 0), (5, None):
        feeds = {"x": RNG.standard_normal((rows, 48), "float32")}
        assert_close(model(feeds, stream=handle), irtool.build(program)(feeds))
    gpu.release(cu.cuStreamDestroy, stream)


@pytest.mark.parametrize(("without", "counts"), [([], [3, 2, 2]), (["launch-overlap"], [0, 0, 0])], ids=["on", "off"])
def test_each_kernel_overlaps_but_the_first_of_a_graph(overlapped, without, counts):
    model = on_gpu(chain(), without=without)
    assert [overlapped(model, square()) for _ in counts] == counts


def test_a_kernel_after_a_fill_has_a_plain_edge(overlapped):
    """`index_add` sums with atomics, into memory that a fill has zeroed."""
    feeds = {"x": RNG.standard_normal((48, 48), "float32"), "at": RNG.integers(0, 48, 48)}

    def body(x, at):
        return pd.softmax(pd.index_add(x, at, pd.softmax(x), axis=0))

    program = program_of(body, feeds)
    model = on_gpu(program)
    launched, replayed = overlapped(model, feeds), overlapped(model, feeds)
    assert 0 < replayed < launched - 1
    assert_close(model(feeds), irtool.build(program)(feeds))


def test_a_kernel_that_overlaps_and_does_not_wait_is_caught(simulator, monkeypatch):
    function = Gpu.function
    monkeypatch.setattr(
        Gpu, "function", lambda gpu, kernel, binary: function(gpu, kernel, attrs.evolve(binary, overlaps=True))
    )
    with pytest.raises(IrtoolError, match="before waiting for the previous kernel"):
        on_gpu(chain(), without=["launch-overlap"])(square())


@pytest.mark.parametrize(("driver", "in_graph"), [("12020", [False, False]), ("12030", [False, True])])
def test_graphs_overlap_only_if_the_driver_has_edge_data(simulator, tmp_path, driver, in_graph):
    log = tmp_path / "launches.jsonl"
    run(sys.executable, "-c", THRICE, GPUSIM_DRIVER=driver, GPUSIM_LOG=str(log))
    launches = map(json.loads, log.read_text().splitlines())
    assert [each["overlapped"] for each in launches] == [True, True, *in_graph, *in_graph]
