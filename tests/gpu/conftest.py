"""These tests need a GPU. `make test` gives them the simulated one, and they run on a real one too."""

import collections
import contextlib
import ctypes

import pytest

from irtool import IrtoolError
from irtool.backends.runtime.choosing import open_gpu

COUNTED = """cuModuleLoadData cuLaunchKernel cuGraphLaunch cuGraphCreate cuMemAlloc_v2 cuMemHostAlloc cuMemFree_v2
cuStreamSynchronize cuCtxSynchronize cuMemcpyHtoDAsync_v2 cuMemcpyDtoHAsync_v2 cuMemcpyDtoDAsync_v2
cuMemcpy3DAsync_v2""".split()


@pytest.fixture(autouse=True)
def gpu():
    try:
        return open_gpu("cuda")
    except IrtoolError as error:
        pytest.skip(f"{error}; run these under tools/gpusim/gpusim")


@pytest.fixture
def simulator(gpu):
    if "gpusim" not in gpu.description:
        pytest.skip("this needs the simulated GPU")
    return ctypes.CDLL("libcuda.so.1")


@pytest.fixture
def counting(simulator):
    """A context that counts the driver calls made in it, by their names without a version."""
    simulator.gpusimCalls.restype = ctypes.c_uint64

    def so_far():
        names = [*COUNTED, "pageable copy"]
        return collections.Counter({n.removesuffix("_v2"): simulator.gpusimCalls(n.encode()) for n in names})

    @contextlib.contextmanager
    def count():
        before, calls = so_far(), collections.Counter()
        yield calls
        calls.update(so_far() - before)

    return count
