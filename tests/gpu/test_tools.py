"""The commands for a machine with a GPU, run as they are there: with the dependencies, and irtool not installed."""

import importlib
import sys

import numpy as np
import pytest
from environments import ROOT, dependencies, python_with, run


def test_gpu_check(tmp_path):
    python = python_with(tmp_path, dependencies())
    run(python, "-c", "import importlib.util as u; assert not any(map(u.find_spec, ['irtool', 'pytest', 'torch']))")
    printed = run("make", "gpu-check", f"PYTHON={python}", "PARTS=models/segmenter.0")
    assert "kernels ready on the GPU" in printed and "models/segmenter" in printed


def test_gpu_check_can_fail(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    x, error_share = np.float32([1, 2, np.inf]), importlib.import_module("gpu_check").error_share
    assert all(error_share(wrong, x) > 1 for wrong in (x * np.float32(1.001), x[::-1], x * np.nan, x[:2]))


def test_gpu_bench(simulator, tmp_path):
    """The simulator runs nothing here, which spares it a whole MobileNet."""
    python = python_with(tmp_path, dependencies() | {"torch"})
    printed = run("make", "gpu-bench", f"PYTHON={python}", "PARTS=--small latency dgc bandwidth", GPUSIM_IDLE="1")
    assert "on the GPU gpusim" in printed and printed.count("times as fast") == 2 and printed.count("bandwidth\n") == 4


@pytest.mark.parametrize("arch", ["80", "90"])
def test_the_simulator_knows_the_answers_and_catches_planted_faults(simulator, arch):
    printed = run(sys.executable, "tools/gpusim/selftest.py", GPUSIM_ARCH=arch, GPUSIM_LAZY="0")
    assert f"all passed on sm_{arch}" in printed
