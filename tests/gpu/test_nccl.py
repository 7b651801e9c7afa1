"""NCCL takes no two ranks on one GPU, so this is one rank that is made to go through it all the same."""

import functools

import numpy as np
import pytest

import irtool
from irtool.backends.runtime import collectives, exchanges
from irtool.ir import DType, Program, TensorType, pd, prim


class Lonely(collectives.World):
    def is_idle(self, collective, count, transport):
        return False


@pytest.fixture
def world(gpu, monkeypatch, tmp_path):
    if "gpusim" in gpu.description:
        pytest.skip("NCCL needs a real GPU")
    distributed = pytest.importorskip("torch.distributed")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    distributed.init_process_group("gloo", init_method=(tmp_path / "meeting").as_uri(), rank=0, world_size=1)
    lonely = functools.cache(Lonely)
    for module in collectives, exchanges:
        monkeypatch.setattr(module, "world", lonely)
    yield lonely()
    distributed.destroy_process_group()


def test_nccl_reads_and_writes_the_models_buffers_in_order_with_its_kernels(world):
    def body(x):
        (total,) = prim.all_reduce([x * 2], combine="sum")
        return {"y": pd.relu(prim.all_gather(total + 1, groups=((0,),)))}

    model = irtool.build(Program.build({"x": TensorType(DType.f32, (1 << 22,))}, body), "triton", device="cuda")
    for seed in range(3):
        x = np.random.default_rng(seed).standard_normal(1 << 22, "float32")
        np.testing.assert_array_equal(model({"x": x})["y"], np.maximum(x * 2 + 1, 0)[None])
    assert world.bytes_sent == 3 * 2 * x.nbytes
