"""The benchmarks' programs, with seeded weights and inputs."""

import math
from pathlib import Path

import numpy as np

import irtool
from irtool.ir import pd
from irtool.ir.builtin import PARAMETER
from irtool.ir.types import Array

PROGRAMS = Path(__file__).parent / "programs"
SHAPES = {"resnet50": (3, 224, 224), "mobilenet_v2": (3, 224, 224), "bert_base": (128,), "detector": (3, 640, 640)}


def load(name: str) -> irtool.Program:
    """Weights are scaled so that activations stay near 1, where timings and errors are typical."""
    program, rng = irtool.load(PROGRAMS / f"{name}.pdmodel"), np.random.default_rng(0)
    for op in program.body:
        if op.definition is PARAMETER:
            shape = tuple(int(str(size)) for size in op.result.shape)
            is_matrix = any(user.definition is pd.matmul for user in op.result.users)
            bound = math.sqrt(3 / (shape[0] if is_matrix else math.prod(shape[1:])))
            draws = rng.random(shape, "float32")
            is_scale = len(shape) == 1 and op["name"].endswith((".w_0", ".w_2"))
            program.weights[op["name"]] = draws + 0.5 if is_scale else (2 * draws - 1) * (bound if shape[1:] else 0.1)
    return program


def inputs(name: str, batch: int) -> dict[str, Array]:
    rng, shape = np.random.default_rng(1), (batch, *SHAPES[name])
    if name == "bert_base":
        return {"ids": rng.integers(0, 30522, shape)}
    return {"image": rng.standard_normal(shape, "float32")}
