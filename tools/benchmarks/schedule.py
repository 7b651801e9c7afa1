"""What a GPU would be asked to do, beside torch.compile: launches, bytes and binaries. These are counts, not times."""

import itertools
import tempfile
import time

import irtool
from irtool._compiling import Scheduled
from irtool.backends.triton.options import Options
from irtool.backends.triton.report import Figures
from irtool.backends.triton.schedule.buffers import launches
from irtool.backends.triton.target import H100
from irtool.ir.builtin import FUSION
from irtool.ir.rebuild import pin

from . import models

NAMES = "resnet50", "mobilenet_v2", "bert_base"


def _shapes(name: str, batch: int) -> dict[str, tuple[int, ...]]:
    return {key: array.shape for key, array in models.inputs(name, batch).items()}


def run() -> None:
    from . import inductor, torch_models

    for name in NAMES:
        program, peer = models.load(name), torch_models.NETWORKS[name]()
        for batch in 1, 32:
            theirs, nbytes, seconds = inductor.schedule(
                peer, torch_models.as_input(*models.inputs(name, batch).values())
            )
            start = time.perf_counter()
            irtool.triton_source(program, shapes=_shapes(name, batch))
            own_seconds = time.perf_counter() - start
            plan = Scheduled.of(pin(program, _shapes(name, batch)), H100).plan
            calls, moved = plan.launches, Figures(plan, {}).bytes_moved()
            assert moved is not None
            print(
                f"{name} at batch {batch}: {len(calls)} launches against {theirs} ({len(calls) / theirs:.2f}); "
                f"{moved / 1e6:.0f} MB against {nbytes / 1e6:.0f} ({moved / nbytes:.2f}); "
                f"source in {own_seconds:.2f} s against {seconds:.1f} ({seconds / own_seconds:.0f} times faster)"
            )
        for batch in 1, 32:
            plan = Scheduled.of(pin(program, _shapes(name, batch)), H100, Options("fp16")).plan
            moved = Figures(plan, {}).bytes_moved()
            assert moved is not None
            print(f"{name} at batch {batch} in fp16: {len(plan.launches)} launches, {moved / 1e6:.0f} MB")


def binaries() -> None:
    for name in NAMES:
        program = models.load(name)
        for arch, precision in itertools.product(("sm_80", "sm_89", "sm_90", "sm_120"), ("fp32", "fp16")):
            kernels = []
            for batch in 1, 32:
                with tempfile.TemporaryDirectory() as folder:
                    shapes = _shapes(name, batch)
                    kernels += irtool.compile(program, folder, arch=arch, shapes=shapes, precision=precision)["kernels"]
            products = [each for each in kernels if "BLOCK_K" in each["blocks"] or each["name"].startswith("attention")]
            print(
                f"{name} for {arch} in {precision}: {len(kernels)} kernels, "
                f"{sum(each['spill_bytes'] > 0 for each in kernels)} spill, "
                f"at most {max(each['shared_bytes'] for each in kernels)} bytes of shared memory, "
                f"{sum(bool(each['matrix_instruction']) for each in products)} of {len(products)} products "
                "on tensor cores, "
                f"no 16-byte load in {[each['name'] for each in kernels if 16 not in each['load_bytes']]}"
            )


def training() -> None:
    """One step of a GPT with AdamW and clipping by the global norm."""
    program, shapes = irtool.load(models.PROGRAMS / "gpt.pdmodel"), {"ids": (32, 128), "targets": (32, 128)}
    fused = Scheduled.of(pin(program, shapes), H100).fused
    updates = sum(ops[0].definition is FUSION and ops[0]["batch"] is not None for ops in launches(fused.body))
    with tempfile.TemporaryDirectory() as folder:
        report = irtool.compile(program, folder, shapes=shapes)
    spills = sum(each["spill_bytes"] > 0 for each in report["kernels"])
    print(
        f"{report['launches']} launches, {updates} of which update {len(program.updates)} variables; "
        f"{len(report['kernels'])} kernels for sm_90, {spills} spill; "
        f"host ops: {report['host_ops']}"
    )
