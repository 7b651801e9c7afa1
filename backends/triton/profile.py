"""What each kernel of a plan costs in one call: timed on a GPU, or counted and estimated without one."""

import math
from collections.abc import Mapping
from typing import Any

import attrs

from ..runtime.device import Function
from ..runtime.kernel import Integers, Kernel
from ..runtime.plan import Plan
from .report import Figures
from .schedule import costs
from .target import Target
from .timing import seconds


@attrs.define
class KernelProfile:
    """Sums over the launches of a kernel. Unless it `is_complete`, those whose sizes depend on data are missing."""

    kernel: Kernel
    layers: tuple[str, ...]
    launches: int = 0
    seconds: float = 0
    nbytes: int = 0
    flops: float = 0
    is_complete: bool = True

    def add(self, extents: Integers, nbytes: int, seconds: float) -> None:
        self.launches += 1
        self.seconds += seconds
        self.nbytes += nbytes
        self.flops += _flops(self.kernel, extents)

    def roofline_share(self, target: Target) -> float:
        """The least time that the target's published rates allow, over the time taken."""
        least = costs.roofline_seconds(target, self.kernel.work.unit, self.flops, self.nbytes)
        return least / self.seconds if self.seconds else 0


def empty_profiles(plan: Plan) -> list[KernelProfile]:
    return [KernelProfile(kernel, layers) for kernel, layers in zip(plan.kernels, plan.layers_of_kernels())]


def estimated(plan: Plan, target: Target, symbols: Mapping[str, int]) -> list[KernelProfile]:
    """A kernel inside control flow counts once."""
    profiles, figures = empty_profiles(plan), Figures(plan, symbols)
    for launch in plan.launches:
        profile = profiles[launch.kernel]
        try:
            extents, nbytes = tuple(map(figures.value, launch.extents)), figures.bytes_of(launch)
        except KeyError:
            profile.launches += 1
            profile.is_complete = False
        else:
            profile.add(extents, nbytes, _estimate(profile.kernel, target, extents, nbytes))
    return profiles


def _flops(kernel: Kernel, extents: Integers) -> float:
    return kernel.work.flops * math.prod(extents)


def _estimate(kernel: Kernel, target: Target, extents: Integers, nbytes: int) -> float:
    tiles, work = kernel.candidates[0], kernel.work
    programs = kernel.tile_counter(tiles)(extents)
    if not programs or 0 in extents:
        return 0
    if not kernel.on_tensor_cores:
        return costs.streaming_seconds(target, _flops(kernel, extents), nbytes, programs)
    if "BLOCK_K" in kernel.block_names:
        return costs.product_seconds(target, work, tiles, extents, kernel.split_programs > 0, nbytes)
    return costs.attention_seconds(target, work, tiles, extents, nbytes)


class TimedFunction:
    """Times a kernel at each launch. Its sink must be a queue, and no graph."""

    def __init__(self, function: Function, profile: KernelProfile) -> None:
        self._function, self._profile = function, profile
        self._seconds: dict[Integers, float] = {}

    def launch(self, sink: Any, pointers: Integers, lengths: Integers, sizes: Integers, extents: Integers) -> None:
        self._function.launch(sink, pointers, lengths, sizes, extents)
        if extents not in self._seconds:
            self._seconds[extents] = seconds(self._function, sink, (pointers, lengths, sizes, extents))
        tensors = set(zip(pointers[: len(pointers) - len(self._profile.kernel.scratch)], lengths))
        self._profile.add(extents, sum(length for _, length in tensors), self._seconds[extents])
