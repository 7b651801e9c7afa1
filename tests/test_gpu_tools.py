"""The scripts for a machine with a GPU, tried out on the stub driver so that they work when one is at hand."""

import importlib
from pathlib import Path

import numpy as np
import pytest


@pytest.fixture
def tool(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent.parent / "tools")
    return importlib.import_module


def test_gpu_check_passes_on_the_launch_path_and_can_fail(tool, driver, monkeypatch, capsys):
    check = tool("gpu_check")
    monkeypatch.setattr("irtool.backends.build._gpu", lambda: driver.gpu)
    monkeypatch.setattr("sys.argv", ["gpu_check.py", "models/segmenter.0"])
    assert check.main() == 0 and driver.calls["cuGraphLaunch"] == 2
    assert "models/segmenter" in capsys.readouterr().out
    x = np.float32([1, 2, np.inf])
    assert all(check.error_share(wrong, x) > 1 for wrong in (x * np.float32(1.001), x[::-1], x * np.nan, x[:2]))


def test_gpu_bench_times_the_launch_path(tool, driver):
    bench = tool("gpu_bench").Bench(driver.gpu, "tf32", is_small=True)
    assert len(bench.dgc() + bench.bandwidth()) == 4
    assert driver.calls["cuGraphLaunch"] >= 9
