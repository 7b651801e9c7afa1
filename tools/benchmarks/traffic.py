"""How well the kernels use memory, as the simulated GPU counts it, and how far each precision is from float32."""

import collections
import json
import os
import tempfile
from pathlib import Path

import numpy as np

import irtool

from . import models
from .host import run_simulated
from .schedule import NAMES

_SECTOR_BYTES = 32
_COUNTS = "load_bytes", "store_bytes", "load_sectors", "store_sectors", "shared_passes", "shared_conflicts"


def run() -> None:
    with tempfile.TemporaryDirectory() as folder:
        run_simulated(__name__, GPUSIM_LOG=f"{folder}/launches.jsonl")


def measure(name: str, precision: str, log: Path) -> str:
    program, feeds = models.load(name), models.inputs(name, 1)
    shapes = {key: array.shape for key, array in feeds.items()}
    earlier = len(log.read_text().splitlines()) if log.exists() else 0
    results = irtool.build(program, "triton", shapes=shapes, precision=precision, device="cuda")(feeds)
    expected = irtool.build(program)(feeds)
    error = max(float(np.linalg.norm(results[key] - x) / np.linalg.norm(x)) for key, x in expected.items())
    total: collections.Counter[str] = collections.Counter()
    for launch in map(json.loads, log.read_text().splitlines()[earlier:]):
        total.update({key: launch[key] for key in _COUNTS})
    requested = _SECTOR_BYTES * (total["load_sectors"] + total["store_sectors"])
    used = (total["load_bytes"] + total["store_bytes"]) / requested
    conflicts = total["shared_conflicts"] / total["shared_passes"]
    return f"relative error {error:.1e}; {used:.0%} of the sectors' bytes used; {conflicts:.1%} of passes conflict"


if __name__ == "__main__":
    for model in NAMES:
        for each in "tf32", "fp16", "bf16":
            print(f"{model} in {each}: {measure(model, each, Path(os.environ['GPUSIM_LOG']))}", flush=True)
