"""The parts of the benchmark: which measurements each needs, and what it says of them."""

import functools
from collections.abc import Iterator
from typing import Protocol

import attrs

from irtool.backends.triton.options import OPTIMISATIONS

from .measurement import EAGER, IRTOOL, Measurement
from .results import Results
from .workloads import ROW_KERNELS, WORKLOADS

_PRECISIONS = "fp16", "tf32", "fp32"
_RACED = (
    "resnet50.1", "bert_base.1", "mobilenet_v2.1", "detector", "box_detector", "recogniser", "gpt_step",
    "resnet50.32", "bert_base.32", "mobilenet_v2.32",
)  # fmt: skip
_MODES = "reduce-overhead", "max-autotune"
_MODES_WITHOUT_GRAPHS = "default", "max-autotune-no-cudagraphs"  # a graph for a size that never returns is a loss
# Workloads that each optimisation affects, with a precision at which it does.
_AFFECTED = {
    "half-storage": [("resnet50.32", "fp16"), ("bert_base.32", "fp16")],
    "depthwise-fusion": [("mobilenet_v2.1", "fp16"), ("mobilenet_v2.32", "fp16")],
    "gate-fusion": [("detector_at_640", "fp16"), ("recogniser", "fp16")],
    "padded-stems": [("resnet50.32", "fp16"), ("mobilenet_v2.32", "fp16")],
    "mask-skipping": [("causal_attention", "fp16")],
    "operand-transposes": [(name, precision) for name in ("product", "tall_product") for precision in ("tf32", "fp32")],
    "launch-overlap": [("mobilenet_v2.1", "fp16"), ("detector", "fp16"), ("resnet50.32", "fp16")],
    "tile-model": [("bert_base.1", "fp16"), ("resnet50.32", "fp16")],
}


class Part(Protocol):
    @property
    def measurements(self) -> list[Measurement]: ...

    def report(self, results: Results) -> Iterator[str]: ...


@attrs.frozen
class Race:
    """irtool beside the fastest of its peers."""

    ours: Measurement
    peers: list[Measurement]

    @property
    def measurements(self) -> list[Measurement]:
        return [self.ours, *self.peers]

    def report(self, results: Results) -> Iterator[str]:
        for each in self.measurements:
            yield f"{each.contender}: {results[each]}"
        finished = [peer for peer in self.peers if results[peer].is_finished]
        if not finished or not results[self.ours].is_finished:
            return
        best = min(finished, key=lambda peer: results[peer].milliseconds)
        ratio = results[best].milliseconds / results[self.ours].milliseconds
        missing = " and ".join(peer.contender for peer in self.peers if peer not in finished)
        caveat = f", but {missing} did not finish and may be faster" if missing else ""
        yield f"irtool is {ratio:.2f} times as fast as {best.contender}{caveat}"


@attrs.frozen
class Ablation:
    """irtool with an optimisation and without it."""

    pairs: list[tuple[Measurement, Measurement]]

    @property
    def measurements(self) -> list[Measurement]:
        return [each for pair in self.pairs for each in pair]

    def report(self, results: Results) -> Iterator[str]:
        for measurement, lacking in self.pairs:
            on, off = results[measurement], results[lacking]
            line = f"{measurement.workload}/{measurement.precision}: on {on}, off {off}"
            if on.is_finished and off.is_finished:
                line += f": {off.milliseconds / on.milliseconds:.2f} times as fast with it"
            yield line


@attrs.frozen
class Bandwidth:
    """A call copies its input and its result, and a call of the identity does no more. A kernel's time is the rest."""

    identity: Measurement
    kernels: list[Measurement]

    @property
    def measurements(self) -> list[Measurement]:
        return [self.identity, *self.kernels]

    def report(self, results: Results) -> Iterator[str]:
        copies = results[self.identity]
        yield f"the two copies of a call: {copies}"
        for kernel in self.kernels:
            whole = results[kernel]
            line = f"with {kernel.workload}: {whole}"
            if copies.is_finished and whole.is_finished and whole.milliseconds > copies.milliseconds:
                share = copies.milliseconds / 2 / (whole.milliseconds - copies.milliseconds)
                line += f": the kernel has {share:.0%} of a copy's bandwidth"
            yield line


def all_parts(is_small: bool, autotune: bool, is_eager: bool) -> dict[str, Part]:
    """By name, the quickest first."""
    ours = functools.partial(Measurement, contender=IRTOOL, is_small=is_small, autotune=autotune)

    def race(workload: str, precision: str, modes: tuple[str, ...]) -> Race:
        peers = [Measurement(workload, precision, mode, is_small) for mode in ([EAGER] if is_eager else modes)]
        return Race(ours(workload, precision), peers)

    parts: dict[str, Part] = {
        "bandwidth": Bandwidth(ours("identity", "fp32"), [ours(kernel, "fp32") for kernel in ROW_KERNELS]),
        "dgc": race("dgc", "fp32", (EAGER, *_MODES)),
    }
    for name in OPTIMISATIONS:
        parts[f"without/{name}"] = Ablation([(ours(*case), ours(*case, without=name)) for case in _AFFECTED[name]])
    for precision in _PRECISIONS:
        for workload in _RACED:
            modes = _MODES_WITHOUT_GRAPHS if WORKLOADS[workload].sizes_change else _MODES
            parts[f"{workload}/{precision}"] = race(workload, precision, modes)
    return parts
