"""Writes small legacy programs without Paddle."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from ..ir import Program
from ..translator.files.schema import ProgramDesc
from ..translator.legacy.load import load_legacy

Slots: TypeAlias = Mapping[str, str | Sequence[str]]
DTYPES = {"bool": 0, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6, "int8": 21, "bfloat16": 22}
_FIELDS = {int: (0, "i"), float: (1, "f"), str: (2, "s"), bool: (6, "b")}
_LISTS = {int: (3, "ints"), float: (4, "floats")}


class LegacyProgram:
    """Ops go into `block`. A variable that was not declared before its first use is a float32 of that block."""

    def __init__(self) -> None:
        self.desc = ProgramDesc()
        self.block = self.desc.blocks.add(idx=0, parent_idx=-1)
        self.declared: set[str] = set()

    def declare(
        self, name: str, dtype: str = "float32", dims: Sequence[int] = (), persistable: bool = False, kind: int = 7
    ) -> None:
        if name not in self.declared:
            self.declared.add(name)
            variable = self.block.vars.add(name=name.encode(), persistable=persistable)
            variable.type.kind, variable.type.lod_tensor.tensor.data_type = kind, DTYPES[dtype]
            variable.type.lod_tensor.tensor.dims.extend(dims)

    def add(self, op_type: str, inputs: Slots, outputs: Slots, /, **attributes: Any) -> None:
        op = self.block.ops.add(type=op_type.encode())
        for slots, given in (op.inputs, inputs), (op.outputs, outputs):
            for slot, names in given.items():
                names = [names] if isinstance(names, str) else names
                slots.add(parameter=slot.encode(), arguments=[name.encode() for name in names])
                for name in names:
                    self.declare(name)
        for name, value in attributes.items():
            code, field = _LISTS[type(value[0]) if value else int] if isinstance(value, list) else _FIELDS[type(value)]
            code, field = (8, "block_idx") if name == "sub_block" else (code, field)
            op.attrs.add(name=name.encode(), type=code, **{field: value.encode() if field == "s" else value})

    def load(self) -> Program:
        return load_legacy(Path("program.pdmodel"), self.desc.SerializeToString(), None)
