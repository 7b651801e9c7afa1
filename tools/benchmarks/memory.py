"""Peak memory of whole processes that declare a large model lazily, or initialise one rank's part of it."""

import subprocess
import sys
from pathlib import Path

from irtool.ir import DType, pd
from irtool.training import AdamW, Constant, Graph, Mesh, Normal, Sharding, initialize


def language_model(words: int, width: int, hidden: int, depth: int) -> Graph:
    """The parameters of a Llama-like network, each used in a forward pass."""
    with Graph() as graph, graph.lazy():
        x = pd.embedding(
            graph.input("ids", ["n"], DType.i64), graph.parameter("words", [words, width], Normal(0, 0.02))
        )
        for layer in range(depth):
            for name in "query", "key", "value", "out":
                x = pd.matmul(x, graph.parameter(f"{layer}.{name}", [width, width]))
            x = pd.layer_norm(x, graph.parameter(f"{layer}.scale", [width], Constant(1)), None)
            gate, up = (pd.matmul(x, graph.parameter(f"{layer}.{name}", [width, hidden])) for name in ("gate", "up"))
            x = pd.matmul(pd.silu(gate) * up, graph.parameter(f"{layer}.down", [hidden, width]))
        graph.output(loss=pd.mean(pd.matmul(x, graph.parameter("head", [width, words]))))
    return graph


def _count(graph: Graph) -> int:
    return sum(int(str(value.numel)) for value in graph.program.parameters.values())


def _peak() -> int:
    """This process's own high-water mark. getrusage would include its parent's."""
    (line,) = (line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    return int(line.split()[1]) * 1024


def declare() -> None:
    count = _count(graph := language_model(32000, 4096, 11008, 34))
    declared = _peak()
    graph.minimize(graph["loss"], AdamW())
    print(f"declaring {count / 1e9:.2f} billion: {declared / 1e6:.0f} MB, and {_peak() / 1e6:.0f} MB with AdamW")


def shard() -> None:
    graph = language_model(32000, 2048, 5632, 17)
    mappings = {name: [0, -1] for name, value in graph.program.parameters.items() if value.rank == 2}
    own = sum(
        array.nbytes for array in initialize(graph.startup, sharding=Sharding(Mesh([8]), mappings), rank=3).values()
    )
    print(
        f"rank 3 of 8 of a {4 * _count(graph) / 1e9:.2f} GB model: {_peak() / 1e6:.0f} MB "
        f"for a shard of {own / 1e6:.0f} MB, or {_peak() / own:.2f} times"
    )


def run() -> None:
    for part in "declare", "shard":
        script = f"from benchmarks.memory import {part}; {part}()"
        subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parent.parent, check=True)
