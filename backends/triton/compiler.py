"""Compiles kernels ahead of time, on several worker processes. Triton caches the results on disk by source."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import os
import queue
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ..runtime.kernel import Binary, Kernel, cdiv
from ..runtime.workers import Worker
from .target import Target

if TYPE_CHECKING:
    from ..runtime.gpu.device import Gpu

_SERVICE = f"{__package__}.compiler_service"
_KERNELS_PER_WORKER, _MOST_WORKERS = 4, 16
_NEWEST_CUDA = 13  # of the ptxas in any Triton that irtool supports
_compiled: dict[tuple[Kernel, Target], Binary] = {}


def check_driver(gpu: Gpu, target: Target) -> None:
    """Refuse, before anything is compiled, a driver that would not load it."""
    if gpu.cuda[0] < _NEWEST_CUDA:
        gpu.check_toolkit(_toolkit(target))


@functools.cache
def _toolkit(target: Target) -> str:
    with contextlib.closing(Worker(_SERVICE, interpret=False)) as worker:
        return str(worker.call("toolkit", target))


def compile_kernels(kernels: Sequence[Kernel], target: Target) -> list[Binary]:
    new = [kernel for kernel in dict.fromkeys(kernels) if (kernel, target) not in _compiled]
    if new:
        _compiled.update({(kernel, target): binary for kernel, binary in zip(new, _compile_all(new, target))})
    return [_compiled[kernel, target] for kernel in kernels]


def _compile_all(kernels: Sequence[Kernel], target: Target) -> list[Binary]:
    from tqdm import tqdm

    count = min(cdiv(len(kernels), _KERNELS_PER_WORKER), os.cpu_count() or 1, _MOST_WORKERS)
    workers = [Worker(_SERVICE, interpret=False) for _ in range(count)]
    idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def compile_one(kernel: Kernel) -> Binary:
        worker = idle.get()
        try:
            binary: Binary = worker.call("compile", kernel, target)
        finally:
            idle.put(worker)
        return binary

    with concurrent.futures.ThreadPoolExecutor(count) as pool:
        try:
            bar = tqdm(pool.map(compile_one, kernels), "compiling", len(kernels), leave=False, disable=None, delay=1)
            return list(bar)
        finally:
            for worker in workers:
                worker.close()
