"""Takes a small bundled model to Triton source, runs the kernels, and compares the result with Paddle's."""

import sys
from pathlib import Path

import numpy as np

import irtool

ROOT = Path(__file__).resolve().parent.parent
MODEL = ROOT / "tests" / "fixtures" / "models" / "classifier"
OUTPUT = ROOT / "build" / "demo"


def main() -> None:
    program, inputs = irtool.load(MODEL), dict(np.load(MODEL / "inputs0.npz"))
    report = irtool.compile(program, OUTPUT, example_inputs=inputs)
    print(f"Compiled {len(report['kernels'])} kernels for {report['arch']}. Their source is {OUTPUT / 'kernels.py'}")

    model = irtool.build(program, "triton")
    for actual, expected in zip(model(inputs).values(), np.load(MODEL / "expected0.npz").values()):
        error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
        print(f"Ran them on {model.device}. The result differs from Paddle 2.6.2's by {error:.1e}, relative.")
        if not error < 1e-4:
            sys.exit("That is too much.")


if __name__ == "__main__":
    main()
