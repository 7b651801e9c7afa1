"""An NVIDIA GPU as a device, through the driver's C API. It needs neither torch nor a C compiler."""

import contextlib
import ctypes
import functools
import os
import types
import weakref
from collections.abc import Callable, Iterator, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

import numpy as np

from ...ir.errors import IrtoolError
from ...ir.types import Array
from ..triton.compiler import Binary, Target, compile_kernels
from .device import POINTER_ALIGNMENT, Launch, Span
from .kernel import Kernel

Loaded = tuple[c_void_p, Binary]
_HANDLE, _OUT = c_void_p, POINTER(c_void_p)
_SIGNATURES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetName": [c_char_p, c_int, c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [_OUT, c_int],
    "cuCtxPushCurrent_v2": [_HANDLE],
    "cuCtxPopCurrent_v2": [_OUT],
    "cuStreamCreate": [_OUT, c_uint],
    "cuStreamSynchronize": [_HANDLE],
    "cuMemAlloc_v2": [POINTER(c_uint64), c_size_t],
    "cuMemFree_v2": [c_uint64],
    "cuMemcpyHtoDAsync_v2": [c_uint64, c_void_p, c_size_t, _HANDLE],
    "cuMemcpyDtoHAsync_v2": [c_void_p, c_uint64, c_size_t, _HANDLE],
    "cuMemcpyDtoDAsync_v2": [c_uint64, c_uint64, c_size_t, _HANDLE],
    "cuMemsetD8Async": [c_uint64, ctypes.c_ubyte, c_size_t, _HANDLE],
    "cuModuleLoadData": [_OUT, c_char_p],
    "cuModuleGetFunction": [_OUT, _HANDLE, c_char_p],
    "cuFuncSetAttribute": [_HANDLE, c_int, c_int],
    "cuLaunchKernel": [_HANDLE, *[c_uint] * 7, _HANDLE, _OUT, _OUT],
    "cuStreamBeginCapture_v2": [_HANDLE, c_int],
    "cuStreamEndCapture": [_HANDLE, _OUT],
    "cuGraphInstantiateWithFlags": [_OUT, _HANDLE, c_uint64],
    "cuGraphLaunch": [_HANDLE, _HANDLE],
    "cuGraphDestroy": [_HANDLE],
    "cuGraphExecDestroy": [_HANDLE],
}
_CAPABILITY_MAJOR, _CAPABILITY_MINOR, _SHARED_BYTES_BY_REQUEST = 75, 76, 97
_FUNCTION_SHARED_BYTES, _SHARED_BYTES_BY_DEFAULT = 8, 48 << 10
_NON_BLOCKING_STREAM, _RELAXED_CAPTURE = 1, 2
_OLDEST_CAPABILITY = 80


def find_gpu(library: str = "libcuda.so.1", kind: "type[Gpu] | None" = None) -> "Gpu | None":
    """This process's GPU, or `None` if the machine has no driver or the driver has no device."""
    try:
        driver = ctypes.CDLL(library)
    except OSError:
        return None
    for name, arguments in _SIGNATURES.items():
        if not hasattr(driver, name):
            raise IrtoolError(f"the NVIDIA driver is too old: it lacks {name}")
        getattr(driver, name).argtypes = arguments
    no_device, stub_library = 100, 34
    return None if driver.cuInit(0) in (no_device, stub_library) else (kind or Gpu)(driver)


class Gpu:
    def __init__(self, driver: ctypes.CDLL) -> None:
        self._driver = driver
        self._functions: dict[str, Loaded] = {}
        self._check("cuInit", 0)
        self._ordinal = int(os.environ.get("LOCAL_RANK", "0"))  # torchrun gives each rank of a machine its own
        self._check("cuDeviceGet", byref(device := c_int()), self._ordinal)
        self._check("cuDeviceGetName", name := ctypes.create_string_buffer(256), len(name), device)

        def attribute(code: int) -> int:
            self._check("cuDeviceGetAttribute", byref(value := c_int()), code, device)
            return value.value

        capability = 10 * attribute(_CAPABILITY_MAJOR) + attribute(_CAPABILITY_MINOR)
        self.description = f"the GPU {name.value.decode()} (sm_{capability})"
        if capability < _OLDEST_CAPABILITY:
            raise IrtoolError(f"{self.description} is older than sm_{_OLDEST_CAPABILITY}, which Triton needs")
        self._target = Target(capability, attribute(_SHARED_BYTES_BY_REQUEST))
        self._context = c_void_p()
        self._check("cuDevicePrimaryCtxRetain", byref(self._context), device)
        self._stream = self._handle("cuStreamCreate", _NON_BLOCKING_STREAM)

    def _check(self, function: str, *arguments: Any) -> None:
        if status := getattr(self._driver, function)(*arguments):
            self._driver.cuGetErrorString(status, byref(text := c_char_p()))
            raise IrtoolError(f"CUDA's {function} failed: {(text.value or b'unknown error').decode()} ({status})")

    def _call(self, function: str, *arguments: Any) -> None:
        """Any thread may call, and another library's current context is left as it was."""
        self._check("cuCtxPushCurrent_v2", self._context)
        try:
            self._check(function, *arguments)
        finally:
            self._driver.cuCtxPopCurrent_v2(byref(c_void_p()))

    def _handle(self, function: str, *arguments: Any) -> c_void_p:
        self._call(function, byref(handle := c_void_p()), *arguments)
        return handle

    def load(self, kernels: Sequence[Kernel]) -> None:
        new = [kernel for kernel in kernels if kernel.source not in self._functions]
        for kernel, binary in zip(new, compile_kernels(new, self._target)):
            self._functions[kernel.source] = self._loaded(binary)

    def _loaded(self, binary: Binary) -> Loaded:
        module = self._handle("cuModuleLoadData", binary.cubin)
        function = self._handle("cuModuleGetFunction", module, binary.name.encode())
        if binary.shared_bytes > _SHARED_BYTES_BY_DEFAULT:
            self._call("cuFuncSetAttribute", function, _FUNCTION_SHARED_BYTES, binary.shared_bytes)
        return function, binary

    def wait(self) -> None:
        self._call("cuStreamSynchronize", self._stream)

    def allocate(self, nbytes: int) -> int:
        self._call("cuMemAlloc_v2", byref(address := c_uint64()), nbytes)
        return address.value

    def free(self, address: int) -> None:
        self._call("cuMemFree_v2", address)

    def upload(self, address: int, array: Array) -> None:
        array = np.asarray(array, order="C")
        self._call("cuMemcpyHtoDAsync_v2", address, array.ctypes.data, array.nbytes, self._stream)
        self.wait()  # pinned memory is read after the call returns

    def download(self, address: int, array: Array) -> None:
        self._call("cuMemcpyDtoHAsync_v2", array.ctypes.data, address, array.nbytes, self._stream)
        self.wait()

    def copy(self, target: int, source: int, nbytes: int) -> None:
        self._call("cuMemcpyDtoDAsync_v2", target, source, nbytes, self._stream)

    def launch(self, launch: Launch) -> None:
        self._launch(self._functions[launch.kernel.source], launch)

    def _launch(self, loaded: Loaded, launch: Launch) -> None:
        function, binary = loaded
        if any(address % POINTER_ALIGNMENT for address in launch.pointers):
            raise IrtoolError(f"the kernel {binary.name} was given a pointer that is not aligned")
        values = [*map(c_uint64, launch.pointers), *map(ctypes.c_int32, launch.integers(binary.tiles))]
        values += [c_uint64(0)] * (binary.parameters - len(values))  # scratch pointers, which no kernel here uses
        parameters = (c_void_p * len(values))(*map(ctypes.addressof, values))
        grid = launch.kernel.programs(launch.extents, binary.tiles), 1, 1
        block = binary.threads, 1, 1
        if launch.kernel.accumulates:
            self._call("cuMemsetD8Async", launch.writes[0][0], 0, launch.writes[0][1], self._stream)
        if grid[0]:
            self._call("cuLaunchKernel", function, *grid, *block, binary.shared_bytes, self._stream, parameters, None)

    @contextlib.contextmanager
    def lent_to(self, torch: Any, spans: Sequence[Span]) -> Iterator[list[Any]]:
        if not torch.cuda.is_available():
            raise IrtoolError("collectives on a GPU need a build of torch with CUDA")
        interfaces = ({"shape": (n,), "typestr": "|u1", "data": (at, False), "version": 2} for at, n in spans)
        with torch.cuda.device(self._ordinal), torch.cuda.stream(torch.cuda.ExternalStream(self._stream.value)):
            yield [torch.as_tensor(types.SimpleNamespace(__cuda_array_interface__=each)) for each in interfaces]

    def capture(self, launches: Sequence[Launch]) -> Callable[[], None]:
        return self._graph([functools.partial(self.launch, launch) for launch in launches])

    def _graph(self, steps: Sequence[Callable[[], None]]) -> Callable[[], None]:
        graph = c_void_p()
        self._call("cuStreamBeginCapture_v2", self._stream, _RELAXED_CAPTURE)
        try:
            for step in steps:
                step()
        finally:
            self._call("cuStreamEndCapture", self._stream, byref(graph))
        try:
            executable = self._handle("cuGraphInstantiateWithFlags", graph, 0)
        finally:
            self._call("cuGraphDestroy", graph)

        def replay() -> None:
            self._call("cuGraphLaunch", executable, self._stream)

        weakref.finalize(replay, self._call, "cuGraphExecDestroy", executable).atexit = False
        return replay
