"""The Triton backend: from a program to a plan, and from a plan to something that runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from ...ir.errors import IrtoolError
from ...ir.program import Program
from ...passes.manager import Pass, passes_of, run_passes
from ...passes.optimise.attention import fuse_attention_around
from ..runtime.choosing import choose_device
from ..runtime.device import Function, Queue
from ..runtime.executable import Executable
from ..runtime.interpreter import Interpreter
from ..runtime.kernel import Kernel
from ..runtime.memory import DeviceStore
from ..runtime.plan import Plan
from .claims import CLAIMS
from .codegen import generate
from .compiler import check_driver, compile_kernels
from .options import DEFAULTS, Options
from .planning.planner import Planner
from .schedule.fusion import fuse_for
from .schedule.half import named_ops, narrow
from .schedule.lowering import split_reductions
from .schedule.prologues import fuse_prologues_for
from .schedule.stems import pad_stems
from .schedule.weights import round_weights
from .sources import KernelFile
from .target import H100, Target

if TYPE_CHECKING:
    from ..runtime.gpu.device import Gpu


def make_plan(program: Program, target: Target, options: Options = DEFAULTS) -> Plan:
    """Changes the program, whose weights are then those that the plan names."""
    schedule(program, target, options)
    rounded = round_weights(program) if options.precision == "tf32" and not options.is_plain else set()
    plan = Planner(program, generate(program, options, target, rounded), CLAIMS.implementations).make()
    kernels = (attrs.evolve(kernel, may_overlap=options.uses("launch-overlap")) for kernel in plan.kernels)
    return attrs.evolve(plan, kernels=tuple(kernels))


def schedule(program: Program, target: Target, options: Options) -> None:
    """Run the pipeline `kernels` for a target, and then `half-precision` if the options ask for it."""
    is_kept = named_ops(program, options.keep_fp32)
    stems = functools.partial(pad_stems, half=options.half is not None)
    own: dict[str, str | Pass] = {
        "decompose": CLAIMS.decompose,
        "fuse-attention": functools.partial(fuse_attention_around, stays=is_kept),
        "pad-stems": stems if options.uses("padded-stems") else "",
        "split-reductions": functools.partial(split_reductions, multiprocessors=target.multiprocessors),
        "fuse": functools.partial(fuse_for, target=target, options=options),
        "fuse-prologues": functools.partial(fuse_prologues_for, target=target, options=options),
    }
    run_passes(program, passes_of("kernels", own), verify=False)
    if options.half is not None:
        narrow(program, options.half, is_kept)


def target_of(device: Gpu | Interpreter) -> Target:
    if isinstance(device, Interpreter):
        return H100
    return Target(device.capability, device.multiprocessors, device.shared_bytes)


class TritonBackend:
    """The functions of `edited` replace the generated kernels of the same names."""

    def __init__(
        self,
        device: Gpu | Interpreter,
        options: Options = DEFAULTS,
        edited: KernelFile | None = None,
        autotune: bool = False,
        store: DeviceStore | None = None,
    ) -> None:
        self.device, self.description, self.transport = device, device.description, device.transport
        self.store = DeviceStore(device) if store is None else store
        self._options, self._edited, self._autotune = options, edited, autotune
        self._target = self._scheduled_for = target_of(device)
        if edited is not None:  # a kernel's name follows from its schedule
            self._options = edited.schedule_options(options)
            self._scheduled_for = edited.target

    @classmethod
    def on(cls, name: str, options: Options, kernels: Path | None, autotune: bool) -> TritonBackend:
        edited = None if kernels is None else KernelFile.read(kernels)
        device, description = choose_device(name, lambda gpu: check_driver(gpu, target_of(gpu)))
        if autotune and isinstance(device, Interpreter):
            raise IrtoolError("autotuning times kernels on a GPU, and found none")
        backend = cls(device, options, edited, autotune)
        backend.description = description
        return backend

    def preparer(self) -> Callable[[Program], Executable]:
        return functools.partial(self.prepare, queue=self.device.queue())

    def prepare(self, program: Program, queue: Queue) -> Executable:
        plan = make_plan(program, self._scheduled_for, self._options)
        kernels = plan.kernels if self._edited is None else self._edited.replacing(plan.kernels)
        return Executable(plan, self.functions(kernels), program.weights.checked, queue, self.store)

    def functions(self, kernels: Sequence[Kernel]) -> Sequence[Function]:
        if isinstance(self.device, Interpreter):
            return list(map(self.device.function, kernels))
        if self._autotune:
            from .tuning import tuned_functions

            return tuned_functions(kernels, self.device, self._target)
        return list(map(self.device.function, kernels, compile_kernels(kernels, self._target)))
