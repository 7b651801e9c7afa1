"""Finds a GPU, and holds what its models share: the context and the loaded kernels."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from ....ir.errors import IrtoolError
from ..device import Device, NoGpu, UnusableGpu
from ..kernel import Binary, Kernel
from .driver import call, cu, failure
from .launching import GpuFunction
from .outputs import Outputs
from .queue import GpuQueue

_OLDEST_CAPABILITY = 80
_SHARED_BYTES_BY_DEFAULT = 48 << 10
_FIRST_DRIVERS = {12: 525, 13: 580}  # that load what each major version of CUDA compiles


def count_gpus() -> int:
    try:
        (status,) = cu.cuInit(0)
    except RuntimeError as error:
        raise UnusableGpu(f"the NVIDIA driver is too old or is damaged ({error})") from error
    if status in (cu.CUresult.CUDA_ERROR_NO_DEVICE, cu.CUresult.CUDA_ERROR_STUB_LIBRARY):
        raise NoGpu("the NVIDIA driver finds no GPU")
    if status:
        raise UnusableGpu(f"the NVIDIA driver does not start: {failure(cu.cuInit, status)}")
    return int(call(cu.cuDeviceGetCount))


class Gpu(Device):
    """`shared_bytes` is the most shared memory that a block may ask for, and `cuda` the driver's version of CUDA."""

    transport = "nccl"

    def __init__(self, ordinal: int) -> None:
        super().__init__()
        self.ordinal = ordinal
        try:
            self._open(call(cu.cuDeviceGet, ordinal))
        except (IrtoolError, RuntimeError) as error:  # cuda-bindings raises the second if the driver lacks a function
            raise UnusableGpu(str(error)) from error
        self.outputs = Outputs(self)
        self.has_outside_work = False  # whether work that nothing here waits for has ever used this memory
        self._modules: dict[bytes, Any] = {}

    def _open(self, device: Any) -> None:
        def attribute(name: str) -> int:
            code = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return int(call(cu.cuDeviceGetAttribute, code, device))

        name = call(cu.cuDeviceGetName, 256, device).partition(b"\0")[0].decode()
        self.capability = 10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR")
        self.description = f"the GPU {name} (sm_{self.capability})"
        if self.capability < _OLDEST_CAPABILITY:
            raise IrtoolError(f"{self.description} is older than sm_{_OLDEST_CAPABILITY}, which Triton needs")
        self.multiprocessors = attribute("MULTIPROCESSOR_COUNT")
        self.shared_bytes = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        version = call(cu.cuDriverGetVersion)
        self.cuda = version // 1000, version % 1000 // 10
        self.context = call(cu.cuDevicePrimaryCtxRetain, device)

    def check_process(self) -> None:
        if self.is_inherited:
            raise IrtoolError(
                "CUDA was in use before this process was forked, and does not work in it; "
                "start processes with 'spawn', or build the first model after the fork"
            )

    def check_toolkit(self, toolkit: str) -> None:
        """Refuse binaries from a later major version of CUDA than the driver's."""
        major = int(toolkit.partition(".")[0])
        if major <= self.cuda[0]:
            return
        advice = f"install NVIDIA's driver {_FIRST_DRIVERS.get(major, f'for CUDA {major}')} or later"
        if self.cuda[0] == 12:
            older = "3.9" if self.capability < 100 else "3.7"
            advice += f", or compile with an earlier Triton: pip install 'triton<{older}'"
        raise UnusableGpu(
            f"the kernels for sm_{self.capability} come from CUDA {toolkit}'s ptxas, "
            f"but the driver supports only CUDA {self.cuda[0]}.{self.cuda[1]}; {advice}"
        )

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Any thread may use the GPU in here, and another library's current context is left as it was."""
        self.check_process()
        call(cu.cuCtxPushCurrent, self.context)
        try:
            yield
        finally:
            cu.cuCtxPopCurrent()

    def release(self, function: Callable[[Any], Any], handle: Any) -> None:
        """For finalisers, which have nobody to report a failure to."""
        if not self.is_inherited:
            with contextlib.suppress(IrtoolError), self.current():
                function(handle)

    def allocate(self, nbytes: int) -> int:
        with self.current():
            return int(call(cu.cuMemAlloc, nbytes))

    def free(self, address: int) -> None:
        self.release(self._free, address)

    def _free(self, address: int) -> None:
        if self.has_outside_work:
            cu.cuCtxSynchronize()
        cu.cuMemFree(address)

    def queue(self) -> GpuQueue:
        return GpuQueue(self)

    @functools.cached_property
    def reading_queue(self) -> GpuQueue:
        """For copies to the host that belong to no model."""
        return self.queue()

    def function(self, kernel: Kernel, binary: Binary) -> GpuFunction:
        self.check_toolkit(binary.toolkit)
        return GpuFunction(kernel, binary, self.load(binary.cubin, binary.name, binary.shared_bytes))

    def load(self, image: bytes, name: str, shared_bytes: int = 0) -> Any:
        """The kernel of this name in a cubin, or in the text of PTX."""
        if image not in self._modules:
            with self.current():
                handle = call(cu.cuModuleGetFunction, call(cu.cuModuleLoadData, image), name.encode())
                if shared_bytes > _SHARED_BYTES_BY_DEFAULT:
                    attribute = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
                    call(cu.cuFuncSetAttribute, handle, attribute, shared_bytes)
            self._modules[image] = handle
        return self._modules[image]
