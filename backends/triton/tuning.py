"""A GPU that times several tilings of each kernel on its first launch, and remembers the fastest on disk."""

import contextlib
import ctypes
import functools
import hashlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

import attrs

from ..runtime.cuda import Gpu, Loaded
from ..runtime.device import Launch
from ..runtime.kernel import Kernel
from .compiler import compile_kernels
from .schedule.tiles import next_power_of_two, tuning_candidates

_LAUNCHES_TIMED, _ROUNDS = 10, 3


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "irtool" / "tiles"


class TuningGpu(Gpu):
    """Sizes within a factor of two share a choice. Running a kernel again is harmless: none reads what it writes."""

    def __init__(self, driver: ctypes.CDLL) -> None:
        super().__init__(driver)
        self._variants: dict[str, list[Loaded]] = {}
        self._chosen: dict[tuple[str, tuple[int, ...]], Loaded] = {}

    def load(self, kernels: Sequence[Kernel]) -> None:
        super().load(kernels)
        new = [kernel for kernel in kernels if kernel.source not in self._variants]
        self._variants |= {kernel.source: [self._functions[kernel.source]] for kernel in new}
        others = [
            attrs.evolve(kernel, candidates=(tiles,))
            for kernel in new
            for tiles in tuning_candidates(kernel)
            if tiles != self._functions[kernel.source][1].tiles
        ]
        unlimited = attrs.evolve(self._target, shared_bytes=1 << 30)  # one that does not fit is dropped, not an error
        for kernel, binary in zip(others, compile_kernels(others, unlimited)):
            if binary.shared_bytes <= self._target.shared_bytes and not binary.spill_bytes:
                self._variants[kernel.source].append(self._loaded(binary))

    def launch(self, launch: Launch) -> None:
        key = launch.kernel.source, tuple(map(next_power_of_two, launch.extents))
        if key not in self._chosen:
            name = hashlib.sha256(repr((self.description, key)).encode()).hexdigest()
            self._chosen[key] = self._choose(launch, cache_folder() / name)
        self._launch(self._chosen[key], launch)

    def _choose(self, launch: Launch, path: Path) -> Loaded:
        variants = {repr(each[1].tiles).encode(): each for each in self._variants[launch.kernel.source]}
        with contextlib.suppress(OSError, KeyError):
            return variants[path.read_bytes()]
        best = min(variants, key=lambda tiles: self._seconds(variants[tiles], launch) if len(variants) > 1 else 0)
        with contextlib.suppress(OSError):  # a choice that cannot be kept is made again
            path.parent.mkdir(parents=True, exist_ok=True)
            (draft := path.with_suffix(f".{os.getpid()}")).write_bytes(best)
            draft.replace(path)
        return variants[best]

    def _seconds(self, variant: Loaded, launch: Launch) -> float:
        replay, times = self._graph([functools.partial(self._launch, variant, launch)] * _LAUNCHES_TIMED), []
        for _ in range(_ROUNDS):
            self.wait()
            start = time.perf_counter()
            replay()
            self.wait()
            times.append(time.perf_counter() - start)
        return min(times)
