"""Compiles kernels ahead of time, on several worker processes. Triton caches the results on disk by source."""

import concurrent.futures
import os
import queue
from collections.abc import Sequence

import attrs

from ...ir.errors import IrtoolError
from ..runtime.kernel import Kernel, Tiles
from ..runtime.workers import Worker

# The most shared memory that one block may ask for.
_SHARED_BYTES = {80: 166912, 86: 101376, 87: 166912, 89: 101376, 90: 232448, 100: 232448, 120: 101376}
_KERNELS_PER_WORKER, _MOST_WORKERS = 4, 16


@attrs.frozen
class Target:
    capability: int
    shared_bytes: int

    @classmethod
    def named(cls, arch: str) -> "Target":
        known = {f"sm_{capability}": cls(capability, shared) for capability, shared in _SHARED_BYTES.items()}
        if arch not in known:
            raise IrtoolError(f"unknown architecture '{arch}'; choose from {', '.join(known)}")
        return known[arch]


@attrs.frozen
class Binary:
    """`parameters` counts those of the entry point, to which Triton adds scratch pointers of its own."""

    name: str
    tiles: Tiles
    cubin: bytes = attrs.field(repr=False)
    threads: int
    parameters: int
    registers: int
    spill_bytes: int
    shared_bytes: int
    matrix_instruction: str | None
    load_bytes: tuple[int, ...]  # the widths of its loads from global memory


def compile_kernels(kernels: Sequence[Kernel], target: Target) -> list[Binary]:
    if not kernels:
        return []
    from tqdm import tqdm

    count = min(-(-len(kernels) // _KERNELS_PER_WORKER), os.cpu_count() or 1, _MOST_WORKERS)
    workers = [Worker(f"{__package__}.compiler_service", interpret=False) for _ in range(count)]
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
