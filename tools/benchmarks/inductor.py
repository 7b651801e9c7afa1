"""torch.compile's schedule for an H100, made from fake CUDA tensors. This leans on private API of torch 2.13."""

import re
import time
import types
from typing import Any

import torch
import torch.utils._triton
import triton
from triton.backends.compiler import GPUTarget

_H100 = types.SimpleNamespace(
    name="H100", major=9, minor=0, multi_processor_count=132, warp_size=32, gcnArchName="",
    regs_per_multiprocessor=65536, max_threads_per_multi_processor=2048, total_memory=80 << 30,
)  # fmt: skip


class _Generated(BaseException):
    """Stops the compiler once it has its source."""


def _stop(lowering: Any) -> None:
    raise _Generated(lowering.codegen()[0].value, lowering.count_bytes()[0])


def schedule(model: Any, x: Any) -> tuple[int, int, float]:
    """The launches, the bytes moved, and the seconds from the model to its Triton source."""
    torch.cuda.get_device_properties, torch.cuda.current_device = lambda device=None: _H100, lambda: 0
    torch.cuda.get_device_capability, torch.utils._triton.has_triton = lambda device=None: (9, 0), lambda: True
    triton.runtime.driver.set_active(types.SimpleNamespace(get_current_target=lambda: GPUTarget("cuda", 90, 32)))
    from torch._inductor import compile_fx, config, graph
    from torch.fx.experimental import proxy_tensor, symbolic_shapes

    config.force_disable_caches, config.compile_threads = True, 1
    config.shape_padding = config.use_joint_graph_passes = False  # these need a build with CUDA
    graph.GraphLowering.compile_to_module = _stop
    weights, start = model.eval().state_dict(), time.perf_counter()

    def forward(*arguments: Any) -> Any:
        return (torch.func.functional_call(model, dict(zip(weights, arguments)), arguments[-1]),)

    with torch.no_grad():
        with torch._subclasses.FakeTensorMode(shape_env=symbolic_shapes.ShapeEnv()):
            fakes = [
                torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device="cuda:0") for t in (*weights.values(), x)
            ]
            traced = proxy_tensor.make_fx(forward)(*fakes)
        try:
            compile_fx.compile_fx(traced, fakes)
        except _Generated as done:
            source, nbytes = done.args
    calls = re.findall(
        r"(?m)^[^#\n]*(?:triton_\w+\.run|extern_kernels\.\w+|torch\.ops\.aten\.[\w.]+)\(",
        source.partition("def call(")[2],
    )
    return len(calls), nbytes, time.perf_counter() - start
