"""Plans as JSON. A record is an object whose `is` names its class, so the names and fields here are a stored format."""

import enum
from typing import Any

import attrs

from ...ir.types import DType
from . import plan
from .collectives import Collective
from .kernel import Binary, Kernel, Template, Tiles

_RECORDS = {each.__name__: each for each in vars(plan).values() if isinstance(each, type) and attrs.has(each)}
_RECORDS |= {each.__name__: each for each in (Binary, Collective, Kernel, Tiles)}
_ENUMS: dict[str, type[enum.Enum]] = {"DType": DType, "Template": Template}
_LEFT_OUT = {Kernel: "source", Binary: "cubin"}  # which have files of their own


def pack(item: Any) -> Any:
    if isinstance(item, enum.Enum):
        return {"is": type(item).__name__, "name": item.name}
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
    if item["is"] in _ENUMS:
        return _ENUMS[item["is"]][item["name"]]
    return _RECORDS[item["is"]](**{name: unpack(value) for name, value in item.items() if name != "is"})
