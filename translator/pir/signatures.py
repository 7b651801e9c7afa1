"""How Paddle declares its ops. `signatures.json` is recorded from its headers by tools/record_signatures.py.

A `pd` op and its PIR twin are matched by the names of their parameters, so only the differences are written here.
"""

import json
from collections.abc import Callable, Mapping
from importlib import resources
from typing import Any

import attrs

from ...ir import pd
from ...ir.opdef import OpDef
from ...ir.types import FLOATS
from ..writers.parameters import is_literal


@attrs.frozen
class Signature:
    """Each attribute has its type in version 1 of the format, and then its default if it has one."""

    operands: list[str]
    attributes: dict[str, list[Any]]
    results: list[str]
    has_gradient: bool = False
    is_new: bool = False  # Paddle 3.0 lacks it, so it is read but never written


# Paddle declares these outside the generated header, or there with defaults that are not numbers.
_BY_HAND = {
    "expand": Signature(["x", "shape"], {}, ["out"], has_gradient=True),
    "fused_gemm_epilogue": Signature(["x", "y", "bias"], {}, ["out", "reserve_space"]),
    "increment": Signature(["x"], {"value": ["f32", 1.0]}, ["out"]),
    "assign_out_": Signature(["x", "output"], {}, ["out"]),
    "assert": Signature(["cond", "data"], {"summarize": ["i64", -1]}, []),
    "create_array": Signature([], {}, ["out"]),
    "array_length": Signature(["x"], {}, ["out"]),
    "array_read": Signature(["array", "i"], {}, ["out"]),
    "array_write_": Signature(["array", "x", "i"], {}, ["out"]),
    "array_to_tensor": Signature(["x"], {}, ["out", "out_index"]),
    "slice_array_dense": Signature(["input", "starts"], {}, ["out"]),
    "slice_array": Signature(["input", "starts", "ends"], {}, ["out"]),
    "array_pop": Signature(["input"], {"index": ["i32"]}, ["array_out", "out"]),
    "assign_array": Signature(["x"], {}, ["out"]),
    "create_array_like": Signature(["input"], {"val": ["f32", 0.0]}, ["out"]),
    "add_n_array": Signature(["inputs"], {}, ["out"]),
    "shape_broadcast": Signature(["x", "y"], {}, ["out"]),
    "auc": Signature(["x", "label", "stat_pos", "stat_neg", "ins_tag_weight"], {"curve": ["str", "ROC"]}, ["auc"]),
    "select_input": Signature(["mask", "if_false", "if_true"], {}, ["out"]),
    # These are oneDNN's.
    "batch_norm_relu": Signature(["x", "mean", "variance", "scale", "bias"], {}, ["out"]),
    "fused_conv2d": Signature(["input", "filter", "bias", "residual_param"], {}, ["output"]),
    "fused_conv3d": Signature(["input", "filter", "bias", "residual_param"], {}, ["output"]),
    "fused_matmul": Signature(["x", "y", "residual_data"], {}, ["out"]),
    "fused_softplus": Signature(["x"], {}, ["out"]),
    "fused_transpose": Signature(["x"], {}, ["out"]),
}
_RECORDED = json.loads(resources.files(__package__).joinpath("signatures.json").read_text())
SIGNATURES = {name: Signature(**fields) for name, fields in _RECORDED.items()} | _BY_HAND

# PIR's names for the parameters of `pd` ops that have others.
RENAMED = {
    "mish": {"threshold": "lambda"},
    "trunc": {"x": "input"},
    "frobenius_norm": {"keepdim": "keep_dim"},
    "unpool": {"paddings": "padding"},
    **{f"{each}_interp": {"size": "size_tensor"} for each in ("nearest", "linear", "bilinear", "trilinear", "bicubic")},
}

# PIR has ops of these names, but they take tensors with a LoD, have state of their own, or changed between releases.
# None is written, and one is read only if it has an importer.
UNLIKE = frozenset(
    """beam_search beam_search_decode box_clip crf_decoding gru gru_unit lstm lod_reset row_conv sequence_conv
    sequence_expand sequence_pool sequence_softmax im2sequence auc hsigmoid_loss warpctc lp_pool2d""".split()
)

# An op whose name ends in an underscore overwrites its first operand. These are the exceptions, either way.
_OVERWRITES = {"batch_norm_": False, "sync_batch_norm_": False, "share_data_": False, "array_pop": True}


def works_in_place(name: str) -> bool:
    return _OVERWRITES.get(name, name.endswith("_"))


def _goes_forwards(steps: Any) -> bool:
    return is_literal(steps) and min(steps, default=1) > 0


# Paddle 3 has changed what these ops compute, except where the condition holds of their arguments.
_UNCHANGED_IF: dict[OpDef[..., Any], Callable[[Mapping[str, Any]], bool]] = {
    **dict.fromkeys((pd.equal, pd.not_equal, pd.round), lambda given: given["x"].dtype not in FLOATS),
    **dict.fromkeys((pd.set_value, pd.set_value_with_tensor), lambda given: _goes_forwards(given["steps"])),
    pd.strided_slice: lambda given: _goes_forwards(given["strides"]),
    pd.sigmoid_cross_entropy_with_logits: lambda given: given["pos_weight"] is None,
    **dict.fromkeys((pd.digamma, pd.hardshrink, pd.lstsq, pd.matrix_rank), lambda given: False),
    pd.put_along_axis: lambda given: given["reduce"] != "mean" or given["arr"].dtype in FLOATS,
    pd.grid_sample: lambda given: given["mode"] != "nearest",
    pd.trace: lambda given: not given["offset"] or given["axis1"] % given["x"].rank < given["axis2"] % given["x"].rank,
}


def means_the_same(definition: OpDef[..., Any], arguments: Mapping[str, Any]) -> bool:
    return definition not in _UNCHANGED_IF or _UNCHANGED_IF[definition](arguments)
