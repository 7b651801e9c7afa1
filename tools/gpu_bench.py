"""Times irtool on a GPU beside torch, at equal precision. Run it with `make gpu-bench`.

With --small it tries itself out at tiny sizes, with or without a GPU. Those figures mean nothing.
"""

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from benchmarks import models, torch_models

import irtool
from irtool.backends.runtime.memory import Allocation
from irtool.backends.triton.backend import TritonBackend
from irtool.ir import DType, Program, TensorType, Value, parameter, pd, set_parameter
from irtool.ir.rebuild import pin
from irtool.ir.types import Array
from irtool.passes import run_passes

Work = Callable[[], object]
_SPARSITY, _MOMENTUM, _RATE = 0.999, 0.9, 0.1


class Bench:
    def __init__(self, precision: str, autotune: bool, is_small: bool) -> None:
        self.precision, self.autotune, self.is_small = precision, autotune, is_small
        self.device = TritonBackend.on("auto" if is_small else "cuda", precision, None, autotune).device
        self.queue = self.device.queue()
        self.stream = getattr(self.queue, "stream", None)  # irtool's work goes here; the interpreter has none
        self._mark = Allocation(self.device, 1)
        self.place = "cuda" if torch.cuda.is_available() else "cpu"
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = precision == "tf32"
        torch.backends.cudnn.benchmark = True

    def wait(self) -> None:
        with self.queue.turn():
            self.queue.zero(self._mark.address, 1)  # the queue waits only if it has work of its own
        if self.place == "cuda":
            torch.cuda.synchronize()

    def milliseconds(self, work: Work) -> float:
        """The median over rounds of calls that follow each other without a wait, after a round of warming up."""
        calls, rounds = (1, 1) if self.is_small else (20, 5)
        times = []
        for _ in range(rounds + 1):
            self.wait()
            start = time.perf_counter()
            for _ in range(calls):
                work()
            self.wait()
            times.append((time.perf_counter() - start) / calls * 1e3)
        return statistics.median(times[1:])

    def build(self, program: Program) -> irtool.Model:
        return irtool.build(program, "triton", precision=self.precision, autotune=self.autotune)

    def call(self, program: Program, feeds: Mapping[str, Array]) -> Work:
        """The public call. As with the peer, inputs and outputs stay on the device."""
        types = {name: value.type for name, value in program.inputs.items()}
        on_device = self.build(Program.build(types, lambda *xs: dict(zip(types, xs))))(feeds, on_device=True)
        return functools.partial(self.build(program), on_device, on_device=True, stream=self.stream)

    def kernels(self, program: Program, feeds: Mapping[str, Array]) -> Work:
        """The program's kernels alone, without the copies of its inputs and outputs."""
        model: Any = self.build(program)
        model(feeds)

        def work() -> None:
            with model._general.turn(self.stream):
                model._general.run_steps()

        return work

    def network(self, name: str, batch: int) -> str:
        feeds = models.inputs(name, batch)
        ours = self.milliseconds(self.call(pin(models.load(name), {k: x.shape for k, x in feeds.items()}), feeds))
        peer, x = torch_models.NETWORKS[name]().eval().to(self.place), torch_models.as_input(*feeds.values())
        torch._dynamo.reset()
        peer = peer if self.is_small else torch.compile(peer, mode="reduce-overhead", dynamic=False)
        with torch.no_grad():
            theirs = self.milliseconds(functools.partial(peer, x.to(self.place)))
        return (
            f"{name} at batch {batch}: {ours:.3f} ms, torch.compile {theirs:.3f} ms: {theirs / ours:.2f} times as fast"
        )

    def latency(self) -> list[str]:
        return [self.network(name, 1) for name in (["mobilenet_v2"] if self.is_small else torch_models.NETWORKS)]

    def throughput(self) -> list[str]:
        return (
            [self.network("mobilenet_v2", 2)] if self.is_small else [self.network(n, 32) for n in torch_models.NETWORKS]
        )

    def dgc(self) -> list[str]:
        """One rank's update, selection, encoding, decoding and descent. Nothing is sent."""
        size = 5000 if self.is_small else 25_000_000
        g = np.random.default_rng(0).standard_normal(size, "float32")

        def step() -> dict[str, Value]:
            u, v, w, grad = (parameter(name, TensorType(DType.f32, (size,))) for name in "uvwg")
            u, v, _, total, _, _ = pd.dgc(
                u, v, grad, None, pd.full((1,), 0), pd.full((1,), 1),
                m=_MOMENTUM, use_nesterov=False, sparsity=[_SPARSITY], rampup_step=1.0,
            )  # fmt: skip
            for value, name in zip((u, v, w - total * _RATE), "uvw"):
                set_parameter(value, name)
            return {}

        run_passes(program := Program.build({}, step), "lower-dgc{ranks=1}")
        for name in "uvwg":
            program.weights[name] = g
        ours = self.milliseconds(functools.partial(self.build(program), {}))
        u, v, w, grad = (torch.tensor(g, device=self.place) for _ in range(4))

        def in_torch() -> None:
            v.add_(u.mul_(_MOMENTUM).add_(grad))
            at = v.abs().topk(int(size * (1 - _SPARSITY)), sorted=False).indices
            w.sub_(torch.zeros_like(w).index_add_(0, at, v[at]), alpha=_RATE)
            u.index_fill_(0, at, 0), v.index_fill_(0, at, 0)

        theirs = self.milliseconds(in_torch)
        return [
            f"a DGC step on {size} elements: {ours:.3f} ms, torch {theirs:.3f} ms: {theirs / ours:.2f} times as fast"
        ]

    def bandwidth(self) -> list[str]:
        x = np.random.default_rng(0).standard_normal((8 if self.is_small else 1 << 16, 1024), "float32")
        source, target = (Allocation(self.device, x.nbytes) for _ in range(2))

        def plain_copy() -> None:
            with self.queue.turn(self.stream):
                self.queue.copy(target.address, source.address, x.nbytes)

        copy = self.milliseconds(plain_copy)
        kernels: dict[str, Callable[[Value], Value]] = {
            "scale and gelu": lambda x: pd.gelu(pd.scale(x, 2, bias=1)),
            "softmax": pd.softmax,
            "layer norm": lambda x: pd.layer_norm(x, None, None),
        }
        lines = []
        for name, build in kernels.items():
            program = Program.build({"x": TensorType(DType.f32, x.shape)}, lambda x, build=build: {"y": build(x)})
            lines.append(
                f"{name}: {copy / self.milliseconds(self.kernels(program, {'x': x})):.0%} of a copy's bandwidth"
            )
        return lines


PARTS = "latency", "throughput", "dgc", "bandwidth"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"some of {', '.join(PARTS)}; by default all")
    parser.add_argument("--precision", choices=["fp32", "tf32"], default="tf32")
    parser.add_argument("--autotune", action="store_true")
    parser.add_argument("--small", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    try:
        bench = Bench(options.precision, options.autotune, options.small)
    except irtool.IrtoolError as error:
        sys.exit(str(error))
    if not options.small and not torch.cuda.is_available():
        sys.exit("this needs a build of torch with CUDA")
    caveat = ", at sizes too small to mean anything" if options.small else ""
    print(f"on {bench.device.description}, {options.precision}{caveat}")
    for part in options.parts or PARTS:
        print(*getattr(bench, part)(), sep="\n", flush=True)


if __name__ == "__main__":
    main()
