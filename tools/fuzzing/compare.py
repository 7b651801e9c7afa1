"""Runs a case in irtool and says how the results differ from Paddle's."""

from pathlib import Path

import numpy as np

import irtool
from irtool.translator.files.schema import ProgramDesc
from irtool.translator.legacy.load import load_legacy

from .cases import Array, Case
from .oracle import Answer, offsets

# Relative to each expected value, or to 1 where that is smaller. Attributes are float32 whatever the dtype.
_TOLERANCES = {"float16": 2e-3, "float32": 5e-5, "float64": 1e-6}
_INT = 0


def difference(case: Case, answer: Answer) -> str | None:
    fed = {name: tensor for name, tensor in case.tensors.items() if not tensor.is_constant}
    feeds: dict[str, Array] = {}
    for name, tensor in fed.items():
        feeds |= {name: tensor.array} | offsets(name, tensor.levels)
    for sizes in "pinned", "symbolic":
        try:
            program = load_legacy(Path("case"), _model(case, answer.program, list(fed), sizes == "symbolic"), None)
            results = irtool.build(program, "numpy")({name: feeds[name] for name in program.inputs})
        except Exception as error:
            return f"{sizes}: {type(error).__name__}: {error}"
        if found := mismatch(results, answer.results):
            return f"{sizes}: {found}"
    return None


def _model(case: Case, data: bytes, fed: list[str], symbolic: bool) -> bytes:
    """The symbolic form also lacks the attributes that Paddle filled in, as the file of an older writer would."""
    desc = ProgramDesc.FromString(data)
    block = desc.blocks[0]
    if symbolic:
        given = block.ops[-1].attrs
        for place in reversed([place for place, each in enumerate(given) if each.name.decode() not in case.attributes]):
            del given[place]
        for variable in block.vars:
            tensor, dims = case.tensors.get(variable.name.decode()), variable.type.lod_tensor.tensor.dims
            if tensor and not tensor.is_fixed:
                dims[:] = [-1, *dims[1:]] if tensor.levels else [-1] * len(dims)
    for type, names in ("feed", fed), ("fetch", case.fetches):
        for column, name in enumerate(names):
            op = block.ops.add(type=type.encode())
            slots, slot = (op.outputs, b"Out") if type == "feed" else (op.inputs, b"X")
            slots.add(parameter=slot, arguments=[name.encode()])
            op.attrs.add(name=b"col", type=_INT, i=column)
    return bytes(desc.SerializeToString())


def mismatch(actual: dict[str, Array], expected: dict[str, Array]) -> str | None:
    for name, wanted in expected.items():
        if (got := actual.get(name)) is None:
            return f"{name} is missing"
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"{name} is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
        tolerance = _TOLERANCES.get(wanted.dtype.name)
        with np.errstate(all="ignore"):
            same = np.isclose(got, wanted, tolerance, tolerance, equal_nan=True) if tolerance else got == wanted
        if not same.all():
            return f"{name} has {got[~same][:4]} for {wanted[~same][:4]}, at {np.argwhere(~same)[:4].tolist()}"
    return None
