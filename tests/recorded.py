"""The values recorded from Paddle, and how results are compared with them. It must import without pytest."""

import collections
from pathlib import Path

import attrs
import numpy as np

from irtool.translator.legacy.load import load_legacy

FIXTURES = Path(__file__).parent / "fixtures"
MODELS = FIXTURES / "models"
MODEL_NAMES = sorted(path.parent.name for path in MODELS.glob("*/inputs0.npz"))
# Relative to the largest expected value. Paddle truncates to float16 where others round.
TOLERANCES = {"float16": 2e-3, "float32": 2e-5, "float64": 1e-7}


@attrs.frozen
class OpCase:
    name: str
    data: bytes
    inputs: dict
    expected: dict

    def load(self):
        return load_legacy(Path(f"{self.name}.pdmodel"), self.data, None)

    @property
    def shapes(self):
        taken = self.load().inputs  # it lacks offsets that no op reads
        return {name: array.shape for name, array in self.inputs.items() if name in taken}


def op_cases(pattern="ops/*.npz"):
    cases = []
    for path in sorted(FIXTURES.glob(pattern)):
        parts = collections.defaultdict(lambda: {"in": {}, "out": {}, "program": {}})
        for key, array in read(path).items():
            name, kind, *variable = key.split("|")
            parts[name][kind]["".join(variable)] = array
        cases += [OpCase(f"{path.stem}.{n}", p["program"][""].tobytes(), p["in"], p["out"]) for n, p in parts.items()]
    return cases


def model_runs(name):
    return [(read(MODELS / name / f"inputs{run}.npz"), read(MODELS / name / f"expected{run}.npz")) for run in (0, 1)]


def read(path):
    with np.load(path) as arrays:
        return dict(arrays)


def assert_close(actual, expected):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        got = actual[name]
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), name
        if wanted.dtype.kind == "f":
            scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
            np.testing.assert_allclose(got, wanted, rtol=0, atol=TOLERANCES[wanted.dtype.name] * scale, err_msg=name)
        else:
            np.testing.assert_array_equal(got, wanted, err_msg=name)
