"""Time and memory of translation and of each pass, at 10,000 and at 100,000 ops."""

import gc
import time
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from irtool.backends.triton.codegen import generate
from irtool.backends.triton.options import DEFAULTS
from irtool.backends.triton.target import H100
from irtool.ir import parse, verify
from irtool.ir.bulk import in_bulk
from irtool.ir.rebuild import rebuild
from irtool.passes.manager import _expand
from irtool.translator.files.schema import ProgramDesc
from irtool.translator.legacy.load import load_legacy

SIZES = 10_000, 100_000


def residual_network(count: int) -> bytes:
    """A chain of blocks of ten legacy ops, as deep as it is long."""
    block = (desc := ProgramDesc()).blocks.add(idx=0, parent_idx=-1)

    def variable(*dims: int, persistable: bool = False) -> bytes:
        declared = block.vars.add(name=f"v{len(block.vars)}".encode(), persistable=persistable)
        declared.type.kind, declared.type.lod_tensor.tensor.data_type = 7, 5
        declared.type.lod_tensor.tensor.dims.extend(dims)
        return bytes(declared.name)

    def add(type: str, **inputs: bytes) -> bytes:
        op, result = block.ops.add(type=type.encode()), variable(-1, 8)
        for slot, name in inputs.items():
            op.inputs.add(parameter=slot.encode(), arguments=[name])
        op.outputs.add(parameter=b"Y" if type == "layer_norm" else b"Out", arguments=[result])
        return result

    x = variable(-1, 8)
    for _ in range(count // 10):
        y = add("layer_norm", X=x)
        for activation in "relu", "tanh":
            y = add("matmul_v2", X=y, Y=variable(8, 8, persistable=True))
            y = add("elementwise_add", X=y, Y=variable(8, persistable=True))
            y = add(activation, X=add("elementwise_mul", X=y, Y=variable(8, persistable=True)))
        x = add("elementwise_add", X=x, Y=y)
    fetch = block.ops.add(type=b"fetch")
    fetch.inputs.add(parameter=b"X", arguments=[x])
    fetch.attrs.add(name=b"col", type=0, i=0)
    return bytes(desc.SerializeToString())


def _stages(data: bytes) -> Iterator[tuple[str, Callable[[], object]]]:
    loaded = []
    yield "translate", lambda: loaded.append(load_legacy(Path(__file__), data, None))
    program = loaded.pop()
    for name, value in program.parameters.items():
        program.weights[name] = np.ones([8] * value.rank, "float32")
    yield "verify", lambda: verify(program)
    yield "print and parse", lambda: parse(str(program))
    training = rebuild(program)
    training.set_outputs({"y": training.body.outputs[0]})
    for text in (
        "aggregate-gradients{supplied=" + program.output_names[0] + "}",
        "differentiate",
        "data-parallel",
        "lazy-init",
    ):
        ((name, _, run),) = _expand(text)
        yield name, lambda run=run: run(training)  # type: ignore[misc]
    for place, (name, _, run) in enumerate(_expand("kernels")):
        yield f"{place + 1}. {name}", lambda run=run: run(program)  # type: ignore[misc]
    yield "generate kernels", lambda: generate(program, DEFAULTS, H100)


def _seconds(stage: Callable[[], object]) -> float:
    gc.collect()
    start = time.process_time()
    with in_bulk():  # as the pass manager runs it
        stage()
        gc.collect(0)
    return time.process_time() - start


def _peak_bytes(stage: Callable[[], object]) -> float:
    tracemalloc.start()
    stage()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def run() -> None:
    programs = [residual_network(count) for count in SIZES]
    for _, stage in _stages(residual_network(100)):  # imports and caches
        stage()
    times, peaks = (
        [{name: measure(stage) for name, stage in _stages(data)} for data in programs]
        for measure in (_seconds, _peak_bytes)
    )
    print(f"{'':24}{'seconds':>16}{'ratio':>7}{'peak MB':>16}{'ratio':>7}")
    for name in times[0]:
        (a, b), (c, d) = ([each[name] for each in measured] for measured in (times, peaks))
        print(f"{name:24}{a:8.2f}{b:8.2f}{b / a:7.1f}{c / 1e6:8.1f}{d / 1e6:8.1f}{d / c:7.1f}")
