"""Writes small legacy programs without Paddle."""

from pathlib import Path

from irtool.translator.load import load_legacy
from irtool.translator.schema import ProgramDesc

DTYPES = {"bool": 0, "int32": 2, "int64": 3, "float16": 4, "float32": 5, "float64": 6}
FIELDS = {int: (0, "i"), float: (1, "f"), str: (2, "s"), bool: (6, "b")}
LISTS = {int: (3, "ints"), float: (4, "floats")}


class LegacyProgram:
    def __init__(self):
        self.desc = ProgramDesc()
        self.block = self.desc.blocks.add(idx=0, parent_idx=-1)
        self.declared = set()

    def declare(self, name, dtype="float32", dims=(), persistable=False):
        if name not in self.declared:
            self.declared.add(name)
            variable = self.block.vars.add(name=name.encode(), persistable=persistable)
            variable.type.kind, variable.type.lod_tensor.tensor.data_type = 7, DTYPES[dtype]
            variable.type.lod_tensor.tensor.dims.extend(dims)

    def add(self, op_type, inputs, outputs, /, **attributes):
        op = self.block.ops.add(type=op_type.encode())
        for slots, given in (op.inputs, inputs), (op.outputs, outputs):
            for slot, names in given.items():
                names = [names] if isinstance(names, str) else names
                slots.add(parameter=slot.encode(), arguments=[name.encode() for name in names])
                for name in names:
                    self.declare(name)
        for name, value in attributes.items():
            code, field = LISTS[type(value[0]) if value else int] if isinstance(value, list) else FIELDS[type(value)]
            op.attrs.add(name=name.encode(), type=code, **{field: value.encode() if field == "s" else value})

    def load(self):
        return load_legacy(Path("program.pdmodel"), self.desc.SerializeToString(), None)
