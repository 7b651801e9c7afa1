"""The compiled code at each precision, what the simulator counts in it, and the commands that time it."""

import json
import math
import os
import subprocess
import sys

import numpy as np
import pytest
from fused_cases import CASES, network
from recorded import MODELS, assert_close, model_runs, relative_error

import irtool
from irtool.backends.triton import timing, tuning
from irtool.ir import IrtoolError, pd

pytestmark = pytest.mark.triton


@pytest.fixture
def counted(simulator, tmp_path):
    """Runs a program with the command, and gives its result and the simulator's counts for its last launch."""

    def run(program, feeds, *flags):
        irtool.save(program, tmp_path / "model.ir")
        np.savez(tmp_path / "in.npz", **feeds)
        words = "run", "model.ir", "--inputs", "in.npz", "-o", "out.npz", "--backend", "triton", *flags
        environment = os.environ | {"GPUSIM_LOG": "log.jsonl"}
        subprocess.run([sys.executable, "-m", "irtool", *words], cwd=tmp_path, env=environment, check=True)
        return np.load(tmp_path / "out.npz")["y"], json.loads((tmp_path / "log.jsonl").read_text().splitlines()[-1])

    return run


@pytest.mark.parametrize(("precision", "bound"), [("fp16", 2e-3), ("bf16", 2e-2)])
def test_a_transformer_and_a_separable_block_in_16_bits(precision, bound):
    block, feeds = CASES["separable"]
    runs = [(irtool.load(MODELS / "encoder"), *model_runs("encoder")[0]), (block, feeds, irtool.build(block)(feeds))]
    for program, inputs, expected in runs:
        results = irtool.build(program, "triton", precision=precision, device="cuda")(inputs)
        assert max(relative_error(results[name], expected[name]) for name in expected) < bound


def test_tf32_has_no_bias():
    """Truncating would make each product of positive numbers about 7e-4 too small."""
    x, y = np.random.default_rng(0).random((2, 64, 64), "float32") + 1
    program, feeds = network(lambda layers, x, y: (pd.matmul(x, y), layers.linear(x, 64)), x=x, y=y)
    program.weights["w0"] = y
    for result in irtool.build(program, "triton", precision="tf32", device="cuda")(feeds).values():
        errors = result / (x.astype("float64") @ y) - 1
        assert abs(errors.mean()) < 2e-5 < abs(errors).max()


def test_a_padded_stem_loads_16_bytes_at_a_time_and_uses_them(counted, tmp_path):
    program, feeds = CASES["stem"]
    result, counts = counted(program, feeds, "--precision", "fp16")
    assert relative_error(result, irtool.build(program)(feeds)["y"]) < 1e-3
    assert counts["load_bytes"] > 0.8 * 32 * counts["load_sectors"]
    assert 16 in irtool.compile(program, tmp_path / "folder", precision="fp16")["kernels"][-1]["load_bytes"]


def test_causal_attention_skips_the_blocks_above_the_diagonal(counted):
    def body(layers, x):
        mask = pd.triu(pd.full((256, 256), -1e4, dtype=x.dtype), diagonal=1)
        return pd.matmul(pd.softmax(pd.matmul(x, x, transpose_y=True) * 0.25 + mask), x)

    program, feeds = network(body, x=(1, 256, 16))
    (result, skipping), (_, plain) = counted(program, feeds), counted(program, feeds, "--without", "mask-skipping")
    assert_close({"y": result}, irtool.build(program)(feeds))
    assert skipping["mma_flops"] <= 0.63 * plain["mma_flops"]  # 10 of the 16 squares of 64


def test_a_right_side_that_is_an_input_causes_no_bank_conflicts(counted):
    program, feeds = network(lambda layers, x, w: pd.matmul(x, w), x=(17000, 72), w=(72, 120))
    result, counts = counted(program, feeds)
    assert_close({"y": result}, {"y": feeds["x"] @ feeds["w"]})
    assert counts["shared_conflicts"] < 0.01 * counts["shared_passes"]


def test_bench_times_each_kernel(command):
    irtool.save(network(lambda layers, x: layers.linear(layers.linear(x, 32), 32), x=(7, 32))[0], "model.ir")
    figures = json.loads(command("bench", "model.ir", "--backend", "triton", "--seconds", "0", "--json"))
    (kernel,) = figures["kernels"]
    assert not figures["is_estimate"] and figures["latency_with_copies_ms"] > 0 and kernel["microseconds"] > 0
    assert (kernel["launches"], kernel["flops"], kernel["bytes"]) == (2, 4 * 7 * 32 * 32, 8 * (2 * 7 * 32 + 32 * 32))


def test_autotuned_tiles_go_into_the_folder(gpu, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(timing, "_LAUNCHES_TIMED", 1)
    timed = []

    def favouring_large_tiles(variant, *arguments):
        timed.append(variant.binary.tiles.blocks)
        return -math.prod(timed[-1])

    monkeypatch.setattr(tuning, "seconds", favouring_large_tiles)
    program, feeds = network(lambda layers, x: layers.linear(x, 40), [70], x=(70, 40))
    arch = f"sm_{gpu.capability}"
    usual = irtool.compile(program, tmp_path / "usual", arch=arch)
    tuned = irtool.compile(program, tmp_path / "tuned", arch=arch, example_inputs=feeds, autotune=True)
    blocks = [tuple(report["kernels"][0]["blocks"].values()) for report in (usual, tuned)]
    assert blocks[0] != blocks[1] == max(timed, key=math.prod)
    assert (usual["tuned_on"], tuned["tuned_on"]) == (None, gpu.description)
    assert_close(irtool.load_compiled(tmp_path / "tuned")(feeds), irtool.build(program)(feeds))
    with pytest.raises(IrtoolError, match="give example inputs, or the shape of each input"):
        irtool.compile(program, tmp_path / "refused", arch=arch, autotune=True)
    with pytest.raises(IrtoolError, match=f"so {arch} must be among the architectures"):
        irtool.compile(program, tmp_path / "refused", arch="sm_87", example_inputs=feeds, autotune=True)
