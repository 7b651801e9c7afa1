"""Plans as JSON. A record is an object whose `is` names its class, so the names and fields here are a stored format."""

from typing import Any

import attrs

from ...ir.types import DType
from . import plan
from .collectives import Collective
from .kernel import Axis, Binary, Kernel, Scratch, Tiles, Work

_RECORDS = {each.__name__: each for each in vars(plan).values() if isinstance(each, type) and attrs.has(each)}
_RECORDS |= {each.__name__: each for each in (Axis, Binary, Collective, Kernel, Scratch, Tiles, Work)}
_LEFT_OUT = {Kernel: "source", Binary: "cubin"}  # which have files of their own
# In format version 2, a kernel gave the name of its template in place of its axes.
_AXES_OF_VERSION_2 = {
    "POINTWISE": (Axis("BLOCK"),),
    "MERGE": (Axis("BLOCK"),),
    "ROWS": (Axis("BLOCK_X"), Axis("BLOCK_R", is_looped=True)),
    "WINDOW": (Axis("BLOCK_M"), Axis("BLOCK_N")),
    "DOT": (Axis(), Axis("BLOCK_M"), Axis("BLOCK_N"), Axis("BLOCK_K", is_looped=True)),
    "ATTENTION": (Axis(), Axis("BLOCK_M"), Axis("BLOCK_N", is_looped=True)),
    "FIXED": (Axis(),),
    "BATCH": (Axis("ELEMENTS"),),
}


def pack(item: Any) -> Any:
    if isinstance(item, DType):
        return {"is": "DType", "name": item.name}
    if isinstance(item, tuple | list):
        return list(map(pack, item))
    if not attrs.has(type(item)):
        return item
    fields = attrs.asdict(item, recurse=False)
    if type(item) in _LEFT_OUT:
        fields[_LEFT_OUT[type(item)]] = ""
    return {"is": type(item).__name__} | {name: pack(value) for name, value in fields.items()}


def unpack(item: Any) -> Any:
    if isinstance(item, list):
        return tuple(map(unpack, item))
    if not isinstance(item, dict):
        return item
    if item["is"] == "DType":
        return DType[item["name"]]
    if "template" in item:
        item = _kernel_of_version_2(item)
    return _RECORDS[item["is"]](**{name: unpack(value) for name, value in item.items() if name != "is"})


def _kernel_of_version_2(packed: dict[str, Any]) -> dict[str, Any]:
    dropped = "template", "whole_rows", "on_tensor_cores"
    kept = {name: value for name, value in packed.items() if name not in dropped}
    return kept | {"axes": pack(_AXES_OF_VERSION_2[packed["template"]["name"]])}
