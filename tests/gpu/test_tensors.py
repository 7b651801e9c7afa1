"""Tensors that stay on the GPU. The other library is played by code that knows only CUDA and dlpack.h.

`make test` runs the simulator lazily, so that a stream does nothing until it is awaited, and a missing order shows.
"""

import ctypes
import struct
import subprocess
import sys
import types

import numpy as np
import pytest
from cuda.bindings import driver as cu
from programs import program_of

import irtool
from irtool.backends.runtime.gpu.driver import call
from irtool.backends.runtime.gpu.strided import PTX
from irtool.ir import IrtoolError, pd
from irtool.training import SGD, Graph, Trainer

pytestmark = pytest.mark.triton
X = np.arange(24, dtype="float32").reshape(2, 3, 4)
DLTENSOR = struct.Struct("QiiiBBHQQQ")  # data, device kind and number, rank, dtype, shape, strides, offset
pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@pytest.fixture(autouse=True)
def context(gpu):
    with gpu.current():
        yield


@pytest.fixture
def stream():
    return int(call(cu.cuStreamCreate, 1))


def doubling(x=X):
    return irtool.build(program_of(lambda x: x + x, {"x": x}), "triton", device="cuda")


def order(first, then):
    event = call(cu.cuEventCreate, 2)
    call(cu.cuEventRecord, event, first), call(cu.cuStreamWaitEvent, then, event, 0)


class Foreign:
    """A view of an array that is still being uploaded on its owner's stream."""

    def __init__(self, array, stream, view=lambda x: x, ordinal=0):
        address, self._stream, self._ordinal = int(call(cu.cuMemAlloc, array.nbytes)), stream, ordinal
        call(cu.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, stream)
        self._view = view(array)
        self._address = address + self._view.ctypes.data - array.ctypes.data

    def __dlpack_device__(self):
        return 2, self._ordinal

    def __dlpack__(self, *, stream, **others):
        order(self._stream, stream)
        capsule = self._view.__dlpack__()
        ctypes.memmove(pointer_in(capsule, b"dltensor"), struct.pack("Qii", self._address, 2, self._ordinal), 16)
        return capsule


class Trained(Foreign):
    """As much of a torch tensor on the GPU as `Graph.variable` uses. It cannot be read on the host."""

    requires_grad, device, dtype = True, "cuda:0", "torch.float32"

    def __init__(self, array, stream):
        super().__init__(array, stream)
        self.shape, self._nbytes = array.shape, array.nbytes

    def detach(self):
        return self

    def copy_(self, tensor):
        capsule = tensor.__dlpack__(stream=self._stream)
        (source, *_) = DLTENSOR.unpack(ctypes.string_at(pointer_in(capsule, b"dltensor"), DLTENSOR.size))
        call(cu.cuMemcpyDtoDAsync, self._address, source, self._nbytes, self._stream)


def start_reading(tensor, stream):
    """What a library does with a tensor: borrows it, and copies it on its own stream. Gives the array to wait for."""
    capsule = tensor.__dlpack__(stream=stream, max_version=(1, 0))
    fields = DLTENSOR.unpack(ctypes.string_at(pointer_in(capsule, b"dltensor"), DLTENSOR.size))
    data, kind, ordinal, rank, code, bits, lanes, shape, _, offset = fields
    assert (kind, ordinal, code, bits, lanes) == (2, 0, 2, 32, 1) and tensor.__dlpack_device__() == (2, 0)
    shape = struct.unpack(f"{rank}q", ctypes.string_at(shape, 8 * rank))
    pinned = int(call(cu.cuMemHostAlloc, 4 * int(np.prod(shape)), 0))
    array = np.ctypeslib.as_array(ctypes.cast(pinned, ctypes.POINTER(ctypes.c_float)), shape)
    call(cu.cuMemcpyDtoHAsync, pinned, data + offset, array.nbytes, stream)
    return array


VIEWS = {
    "dense": lambda x: x,
    "unaligned": lambda x: x.ravel()[1:],
    "transposed": lambda x: x.transpose(2, 0, 1),
    "stepped": lambda x: x[:, ::-2, 1:2],
    "broadcast": lambda x: np.lib.stride_tricks.as_strided(x, (300, 4), (0, x.itemsize)),
    "scalar": lambda x: x[1, 1, 1, ...],
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
@pytest.mark.parametrize("view", VIEWS)
def test_a_tensor_of_any_layout_is_read_after_its_owner_has_written_it(stream, view, dtype):
    x = (X % 5).astype(dtype)
    model = irtool.build(program_of(lambda x: x, {"x": VIEWS[view](x)}), "triton", device="cuda")
    np.testing.assert_array_equal(model({"x": Foreign(x, stream, VIEWS[view])})["y"], VIEWS[view](x), strict=True)


def test_the_kernel_for_strided_tensors_assembles(tmp_path):
    triton = pytest.importorskip("triton")
    (tmp_path / "gather.ptx").write_text(PTX)
    command = [triton.knobs.nvidia.ptxas.path, "--gpu-name", "sm_90", "gather.ptx", "-o", "gather.cubin"]
    assert subprocess.run(command, cwd=tmp_path).returncode == 0


def test_a_call_on_the_callers_stream_neither_copies_to_the_host_nor_waits(counting, stream):
    model, x, other = doubling(), Foreign(X, stream), int(call(cu.cuStreamCreate, 1))
    model({"x": x})
    with counting() as calls:
        first = model({"x": x}, on_device=True, stream=stream)["y"]
        second = model({"x": first}, on_device=True, stream=other)["y"]
    assert {"cuStreamSynchronize", "cuCtxSynchronize", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync"}.isdisjoint(calls)
    assert isinstance(second, irtool.DeviceTensor) and (second.shape, second.dtype) == (X.shape, X.dtype)
    third = int(call(cu.cuStreamCreate, 1))
    seen = start_reading(second, third)
    call(cu.cuStreamSynchronize, third)
    np.testing.assert_array_equal(seen, 4 * X)
    np.testing.assert_array_equal(first.numpy(), 2 * X)


def test_a_bfloat16_tensor_is_lent_under_its_own_code():
    torch = pytest.importorskip("torch")
    x = X.astype("bfloat16")
    model = irtool.build(program_of(lambda x: x, {"x": x}), "triton", device="cuda")
    first = model({"x": x}, on_device=True)["y"]
    capsule = first.__dlpack__()
    code, bits = DLTENSOR.unpack(ctypes.string_at(pointer_in(capsule, b"dltensor"), DLTENSOR.size))[4:6]
    assert (code, bits) == (4, 16)  # kDLBfloat
    assert model({"x": first})["y"].tolist() == X.tolist()
    copy = torch.from_dlpack(first.__dlpack__(dl_device=(1, 0), max_version=(1, 0)))
    assert (copy.dtype, copy.tolist()) == (torch.bfloat16, X.tolist())


def test_calls_on_two_streams_do_not_share_the_models_buffers_at_once(counting, stream):
    model, other = doubling(), int(call(cu.cuStreamCreate, 1))
    model({"x": X})
    first = model({"x": Foreign(X, stream)}, on_device=True, stream=stream)["y"]
    np.testing.assert_array_equal(model({"x": Foreign(-X, other)}, stream=other)["y"], -2 * X)
    with counting() as calls:
        np.testing.assert_array_equal(np.from_dlpack(first, device="cpu"), 2 * X)
    assert calls["cuMemcpyDtoHAsync"] == 1


@pytest.mark.parametrize("is_default", [False, True])
def test_a_dropped_result_is_not_overwritten_while_its_borrower_reads_it(counting, stream, is_default):
    model, stream = doubling(), 1 if is_default else stream
    with counting() as calls:
        seen = [start_reading(model({"x": X + step}, on_device=True)["y"], stream) for step in range(60)]
    call(cu.cuStreamSynchronize, stream)
    np.testing.assert_array_equal(seen, [2 * (X + step) for step in range(60)])
    assert calls["cuMemAlloc"] < 30


def test_a_result_outlives_its_model_and_a_capsule_its_tensor(stream):
    capsule = doubling()({"x": X}, on_device=True, stream=0)["y"].__dlpack__(stream=stream)
    doubling()({"x": -X}, on_device=True, stream=stream)["y"].numpy()
    holder = types.SimpleNamespace(__dlpack__=lambda **options: capsule, __dlpack_device__=lambda: (2, 0))
    seen = start_reading(holder, stream)
    call(cu.cuStreamSynchronize, stream)
    np.testing.assert_array_equal(seen, 2 * X)


def test_the_cpu_backend_takes_a_result_from_the_gpu():
    result = doubling()({"x": X}, on_device=True)["y"]
    np.testing.assert_array_equal(irtool.build(program_of(pd.abs, {"x": X}))({"x": result})["y"], 2 * X)


def test_offsets_on_the_gpu_are_checked(stream):
    feeds = {"x": X, "x.lod": np.array([0, 1, 2])}
    model = irtool.build(program_of(lambda x, offsets: offsets, feeds), "triton", device="cuda")
    assert model({name: Foreign(x, stream) for name, x in feeds.items()})["y"].tolist() == [0, 1, 2]
    with pytest.raises(IrtoolError, match="must rise from 0 to 2"):
        model(feeds | {"x.lod": Foreign(np.array([0, 1, 3]), stream)})


def test_a_wrong_tensor_or_stream_is_refused(stream):
    model = doubling()
    with pytest.raises(IrtoolError, match="'x': it is on cuda:1, but the model is on cuda:0"):
        model({"x": Foreign(X, stream, ordinal=1)})
    with pytest.raises(IrtoolError, match="'x' is float64, but the program takes float32"):
        model({"x": Foreign(X.astype("float64"), stream)})
    with pytest.raises(IrtoolError, match="given by its handle"):
        model({"x": X}, stream="default")


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_real_libraries_lend_and_borrow(gpu, library):
    if "gpusim" in gpu.description:
        pytest.skip("torch and CuPy need a real GPU")
    module = pytest.importorskip(library)
    given = module.from_dlpack(doubling()({"x": X}, on_device=True)["y"]).swapaxes(0, 2)
    result = module.from_dlpack(doubling(X.T)({"x": given}, on_device=True, stream=0)["y"])
    assert result.tolist() == (4 * X.T).tolist()


def test_a_shared_variable_and_a_batch_never_pass_through_the_host(counting, stream, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", types.SimpleNamespace(from_dlpack=lambda tensor: tensor))
    weight, batch = Trained(X, stream), Foreign(X + 1, stream)
    with Graph() as graph:
        graph.minimize(pd.sum(graph.variable(weight, "w") * graph.input("x", X.shape)), SGD(0.5))
    trainer = Trainer(graph.program, graph.startup)
    trainer.step({"x": batch})
    with counting() as calls:
        trainer.step({"x": batch})
    assert not calls["cuMemcpyHtoDAsync"] and not calls["cuMemcpyDtoHAsync"]
    np.testing.assert_array_equal(doubling()({"x": weight})["y"], 2 * (X - (X + 1)))


def test_a_strided_complex_tensor_is_taken(stream):
    x = (X + 1j * X[::-1]).astype("complex64")
    model = doubling(x.swapaxes(0, 2))
    result = model({"x": Foreign(x, stream, lambda x: x.swapaxes(0, 2))}, on_device=True)["y"]
    np.testing.assert_array_equal(result.numpy(), 2 * x.swapaxes(0, 2), strict=True)
