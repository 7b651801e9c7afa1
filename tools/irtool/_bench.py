"""What `irtool bench` measures, and how it prints that."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ._compiling import Scheduled, scheduled_for
from .backends.build import backend_named, build_model
from .backends.model import Model
from .backends.runtime.interpreter import Interpreter
from .backends.triton import profile
from .backends.triton.backend import TritonBackend, target_of
from .backends.triton.options import Options
from .backends.triton.target import Target
from .ir import Program
from .ir.errors import printable
from .ir.rebuild import types_of
from .ir.types import Array

_WARM_UP_CALLS, _FEWEST_CALLS = 2, 3  # the second call records the graphs
_LAYERS_SHOWN = 3
Figures = dict[str, Any]


def bench(
    program: Program,
    feeds: Mapping[str, Array],
    *,
    backend: str,
    device: str,
    arch: str | None,
    autotune: bool,
    threads: int | None,
    seconds: float,
    options: Options,
) -> Figures:
    """With an `arch`, or without a GPU, the figures for Triton are estimates."""
    device = device if arch is None else "interpreter"
    chosen = backend_named(backend, options, device, autotune=autotune, threads=threads)
    batch = next((len(feed) for feed in feeds.values() if feed.ndim), 1)
    figures: Figures = {"backend": backend, "precision": options.precision, "batch": batch}
    if not isinstance(chosen, TritonBackend):
        model = build_model(program, chosen)
        return figures | _speed(model.device, _latency(lambda: model(feeds), seconds), batch, is_estimate=False)
    if isinstance(chosen.device, Interpreter):
        target = Target.named(arch or "sm_90")
        _, scheduled, symbols = scheduled_for(program, target, options, feeds)
        profiles = profile.estimated(scheduled.plan, target, symbols)
        figures |= _speed(target.arch, sum(each.seconds for each in profiles), batch, is_estimate=True)
        return figures | _kernels(scheduled, profiles)

    model, on_device = build_model(program, chosen), _on_device(program, chosen, feeds)
    latency = _latency(lambda: model(on_device, on_device=True), seconds)
    figures |= _speed(model.device, latency, batch, is_estimate=False)
    figures["latency_with_copies_ms"] = _latency(lambda: model(feeds), seconds) * 1e3
    _, scheduled, symbols = scheduled_for(program, target_of(chosen.device), options, feeds)
    profiles = profile.empty_profiles(scheduled.plan)
    timed = list(map(profile.TimedFunction, chosen.functions(scheduled.plan.kernels), profiles))
    scheduled.run_once(chosen.device, timed, feeds, symbols)
    return figures | _kernels(scheduled, profiles)


def _on_device(program: Program, backend: TritonBackend, feeds: Mapping[str, Array]) -> dict[str, Any]:
    types = types_of(program)
    identity: Model = build_model(Program.build(types, lambda *inputs: dict(zip(types, inputs))), backend)
    return identity(feeds, on_device=True)


def _latency(call: Callable[[], object], seconds: float) -> float:
    """The median of calls that each wait for their results."""
    for _ in range(_WARM_UP_CALLS):
        call()
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < _FEWEST_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _speed(device: str, seconds: float, batch: int, *, is_estimate: bool) -> Figures:
    throughput = batch / seconds if seconds else None
    return {"device": device, "is_estimate": is_estimate, "latency_ms": seconds * 1e3, "items_per_second": throughput}


def _kernels(scheduled: Scheduled, profiles: Sequence[profile.KernelProfile]) -> Figures:
    rows = []
    for each in filter(lambda each: each.launches, profiles):
        costs = {
            "microseconds": each.seconds * 1e6,
            "bytes": each.nbytes,
            "flops": round(each.flops),
            "roofline_share": each.roofline_share(scheduled.target),
        }
        known = costs if each.is_complete else dict.fromkeys(costs)
        rows.append({"name": each.kernel.name, "launches": each.launches, "layers": list(each.layers), **known})
    return {"kernels": rows, "host_ops": sorted({name.partition(".")[2] for name in scheduled.plan.host_ops})}


def bench_text(figures: Figures) -> list[str]:
    if figures["is_estimate"]:
        heading = f"An estimate for {figures['device']} by irtool's cost model. Nothing was run or timed."
    else:
        heading = f"Measured on {figures['device']}."
    lines = [heading, f"latency     {figures['latency_ms']:.3f} ms at batch {figures['batch']}"]
    if "latency_with_copies_ms" in figures:
        lines[-1] += f", or {figures['latency_with_copies_ms']:.3f} ms from arrays to arrays"
    if figures["items_per_second"] is not None:
        lines.append(f"throughput  {figures['items_per_second']:.1f} items a second")
    if "kernels" in figures:
        lines += ["", *_table(figures["kernels"])]
    if figures.get("host_ops"):
        lines.append(f"These ops run on the host, and are not in the table: {', '.join(figures['host_ops'])}")
    return list(map(printable, lines))


def _table(kernels: Sequence[Figures]) -> list[str]:
    """The slowest kernel comes first."""
    known = sorted((row for row in kernels if row["bytes"] is not None), key=lambda row: -row["microseconds"])
    unknown = [row for row in kernels if row["bytes"] is None]
    total = {key: sum(row[key] for row in known) for key in ("microseconds", "bytes", "flops")}
    total |= {"name": "in all", "launches": sum(row["launches"] for row in kernels), "layers": []}
    heading = ["kernel", "launches", "time (us)", "MB", "MFLOPs", "roofline", "layers"]
    rows = [heading, *map(_cells, [*known, *unknown, total])]
    widths = [max(map(len, column)) for column in zip(*rows)]
    lines = [
        "  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:]), layers]).rstrip()
        for name, *numbers, layers in rows
    ]
    return [*lines, "A ? stands for what depends on data, and is left out of the sums."] if unknown else lines


def _cells(row: Figures) -> list[str]:
    layers = ", ".join(row["layers"][:_LAYERS_SHOWN])
    if len(row["layers"]) > _LAYERS_SHOWN:
        layers += f" and {len(row['layers']) - _LAYERS_SHOWN} more"
    if row["bytes"] is None:
        return [row["name"], str(row["launches"]), "?", "?", "?", "?", layers]
    share = f"{row['roofline_share']:.0%}" if "roofline_share" in row else ""
    costs = f"{row['microseconds']:.1f}", f"{row['bytes'] / 1e6:.2f}", f"{row['flops'] / 1e6:.1f}"
    return [row["name"], str(row["launches"]), *costs, share, layers]
