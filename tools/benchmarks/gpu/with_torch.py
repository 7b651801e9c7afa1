"""torch's side of a measurement, at its best settings for the precision."""

import contextlib
import fcntl
import functools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from .. import torch_models
from .measurement import EAGER, Measurement
from .workloads import DGC_MOMENTUM, DGC_RATE, DGC_SPARSITY, WORKLOADS, Feeds, dgc_gradient

Step = Callable[..., Any]
_SHARED_FILE = os.open(__file__, os.O_RDONLY)  # opened once, so that one turn may begin inside another


class DgcStep(nn.Module):  # type: ignore[misc]
    def __init__(self, is_small: bool) -> None:
        super().__init__()
        for name in "uvwg":
            self.register_buffer(name, torch.tensor(dgc_gradient(is_small)))
        self.count = int(len(self.g) * (1 - DGC_SPARSITY))

    def forward(self) -> Any:
        self.v.add_(self.u.mul_(DGC_MOMENTUM).add_(self.g))
        at = self.v.abs().topk(self.count, sorted=False).indices
        sent = self.v[at]
        self.w.sub_(torch.zeros_like(self.w).index_add_(0, at, sent), alpha=DGC_RATE)
        self.u.index_fill_(0, at, 0)
        self.v.index_fill_(0, at, 0)
        return sent


def _with_weights_like_irtools(network: Any) -> Any:
    """torch's own would let the activations die away, and a GPU runs faster on dull data."""
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="linear")
    return network


@contextlib.contextmanager
def _turn_to_tune() -> Iterator[None]:
    """Peers that compile at once must not time their choices at once."""
    fcntl.flock(_SHARED_FILE, fcntl.LOCK_EX)
    try:
        yield
    finally:
        fcntl.flock(_SHARED_FILE, fcntl.LOCK_UN)


class Torch:
    def __init__(self, measurement: Measurement) -> None:
        if not measurement.is_small and not torch.cuda.is_available():
            sys.exit("this needs a build of torch with CUDA")
        self._workload = WORKLOADS[measurement.workload]
        self._mode = measurement.contender
        self._device = "cuda" if torch.cuda.is_available() else "cpu"
        self._dtype = torch.float16 if measurement.precision == "fp16" else torch.float32
        torch.manual_seed(0)
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = measurement.precision != "fp32"
        torch.backends.cudnn.benchmark = not self._workload.sizes_change  # it would search again at every size
        self._step = self._training() if self._workload.network == "gpt" else self._inference(measurement.is_small)

    def _compiled(self, function: Step, freezing: bool) -> Step:
        if self._mode == EAGER:
            return function
        from torch._inductor import config
        from torch._inductor.runtime.benchmarking import benchmarker

        config.freezing = freezing
        benchmarker.benchmark_gpu = _turn_to_tune()(benchmarker.benchmark_gpu)
        compiled = torch.compile(function, mode=self._mode)
        is_first = True

        def step(*inputs: Any) -> Any:
            nonlocal is_first
            if is_first:
                with _turn_to_tune():
                    function(*inputs)  # cuDNN times its kernels now, and remembers its choices
                is_first = False
            torch.compiler.cudagraph_mark_step_begin()
            return compiled(*inputs)

        return step

    def _inference(self, is_small: bool) -> Step:
        torch.set_grad_enabled(False)
        name = self._workload.network
        network = DgcStep(is_small) if name == "dgc" else _with_weights_like_irtools(torch_models.NETWORKS[name]())
        step = self._compiled(network.eval().to(self._device, self._dtype), freezing=True)
        if name == "box_detector":
            return lambda image: torch_models.detections(*step(image))
        return step

    def _training(self) -> Step:
        """The weights stay in float32, as training needs. No time goes on scaling the loss."""
        network = _with_weights_like_irtools(torch_models.Gpt()).to(self._device)
        weights = list(network.parameters())
        optimiser = torch.optim.AdamW(weights, 3e-4, fused=True)
        autocast = functools.partial(torch.autocast, self._device, torch.float16, self._dtype is torch.float16)

        def loss_of(ids: Any, targets: Any) -> Any:
            return F.cross_entropy(network(ids).flatten(0, 1), targets.flatten())

        forward = self._compiled(loss_of, freezing=False)

        def step(ids: Any, targets: Any) -> Any:
            optimiser.zero_grad(set_to_none=True)
            with autocast():
                loss = forward(ids, targets)
            loss.backward()
            nn.utils.clip_grad_norm_(weights, 1.0)
            optimiser.step()
            return loss.detach()

        return step

    def place(self, feeds: Feeds) -> list[Any]:
        tensors = [torch_models.as_input(array).to(self._device) for array in feeds.values()]
        tensors = [tensor.to(self._dtype) if tensor.is_floating_point() else tensor for tensor in tensors]
        if self._workload.sizes_change and self._mode != EAGER:
            torch._dynamo.maybe_mark_dynamic(tensors[0], [2, 3])
        return tensors

    def call(self, inputs: list[Any]) -> Any:
        return self._step(*inputs)

    def wait(self) -> None:
        if self._device == "cuda":
            torch.cuda.synchronize()

    def is_finite(self, results: Any) -> bool:
        return bool(results.isfinite().all())
