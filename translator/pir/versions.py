"""The versions of Paddle's JSON. A release upgrades an older file as it loads it, and cannot run a newer one."""

from typing import Any

from ...ir.errors import IrtoolError
from .signatures import SIGNATURES

RELEASES = {1: "3.0", 2: "3.1", 3: "3.2", 4: "3.3"}
MOST_PORTABLE = 1

_WINDOW = {"strides": "i64[]", "paddings": "i64[]"}
_RESIZES = [f"{method}_interp" for method in ("nearest", "linear", "bilinear", "trilinear", "bicubic")]
# The attributes that each version widened, and their new types.
_WIDENED: dict[int, dict[str, dict[str, str]]] = {
    2: {"pool2d": _WINDOW, "pool3d": _WINDOW | {"kernel_size": "i64[]"}, "expand_as": {"target_shape": "i64[]"}},
    3: {"kthvalue": {"k": "i64"}},
    4: {
        "group_norm": {"epsilon": "f64"},
        "leaky_relu": {"negative_slope": "f64"},
        "logit": {"eps": "f64"},
        "pad3d": {"pad_value": "f64"},
        "softplus": {"beta": "f64", "threshold": "f64"},
        **{name: {"scale": "f64[]"} for name in _RESIZES},
    },
}
# The attributes that each version added, with their types and defaults.
_ADDED: dict[int, dict[str, dict[str, list[Any]]]] = {
    3: {name: {"output_size": ["i64", -1]} for name in ("repeat_interleave", "repeat_interleave_with_tensor_index")}
}


def check_version(version: object) -> None:
    if type(version) is not int or version not in RELEASES:
        known = ", ".join(f"{number} (Paddle {release})" for number, release in RELEASES.items())
        raise IrtoolError(f"Paddle's JSON has no version {version!r}; choose from {known}")


def attributes_in(version: int, op_name: str) -> dict[str, list[Any]]:
    """The type of each attribute of an op, and then its default if it has one."""
    attributes = dict(SIGNATURES[op_name].attributes)
    for step in range(1, version + 1):
        attributes |= _ADDED.get(step, {}).get(op_name, {})
        for name, wider in _WIDENED.get(step, {}).get(op_name, {}).items():
            attributes[name] = [wider, *attributes[name][1:]]
    return attributes
