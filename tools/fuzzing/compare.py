"""Runs a case in irtool and says how the results differ from Paddle's."""

from pathlib import Path
from typing import Any

import attrs
import numpy as np

import irtool
from irtool.ir import Program
from irtool.translator.files.schema import ProgramDesc
from irtool.translator.legacy.load import load_legacy

from .cases import Array, Case
from .oracle import offsets

# Relative to each expected value, or to 1 where that is smaller. Attributes are float32 whatever the dtype.
_TOLERANCES = {"float16": 2e-3, "float32": 5e-5, "float64": 1e-6}
_INT, _FEEDS, _FETCHES = 0, 9, 10  # ProgramDesc's codes for an attribute's type and for two kinds of variable

EQUAL, DIFFERENT, UNSTABLE, REFUSED_BY_PADDLE = "equal", "DIFFERENT", "unstable in Paddle", "refused by Paddle"
REAL_ONLY = "refused by irtool, for complex numbers"
Results = dict[str, Array]


@attrs.frozen
class Verdict:
    name: str
    detail: str = ""


def known(row: str, detail: str = "") -> Verdict:
    """A difference that has this row in docs/differences.md."""
    return Verdict(f"known: {row}", detail)


def model_file(case: Case, built: bytes, symbolic: bool) -> bytes:
    """The program that Paddle built for a case, with feed and fetch ops.

    The symbolic form also lacks the attributes that Paddle filled in, as the file of an older writer would.
    """
    desc = ProgramDesc.FromString(built)
    block = desc.blocks[0]
    if symbolic:
        given = next(op for op in block.ops if op.type.decode() == case.type).attrs
        for place in reversed([place for place, each in enumerate(given) if each.name.decode() not in case.attributes]):
            del given[place]
        for variable in block.vars:
            tensor, dims = case.tensors.get(variable.name.decode()), variable.type.lod_tensor.tensor.dims
            if tensor and not tensor.is_fixed:
                dims[:] = [-1, *dims[1:]] if tensor.levels else [-1] * len(dims)
    for column, name in enumerate(case.fed):
        _join(block.ops.add(type=b"feed"), column, b"feed", name.encode())
        block.ops.insert(column, block.ops.pop())
    for column, name in enumerate(case.fetches):
        _join(block.ops.add(type=b"fetch"), column, name.encode(), b"fetch")
    for holder, kind in (b"feed", _FEEDS), (b"fetch", _FETCHES):
        block.vars.add(name=holder, persistable=True).type.kind = kind
    return bytes(desc.SerializeToString())


def _join(op: Any, column: int, source: bytes, target: bytes) -> None:
    op.inputs.add(parameter=b"X", arguments=[source])
    op.outputs.add(parameter=b"Out", arguments=[target])
    op.attrs.add(name=b"col", type=_INT, i=column)


def translated(case: Case, built: bytes, symbolic: bool) -> Program:
    return load_legacy(Path("case"), model_file(case, built, symbolic), None)


def results_of(program: Program, case: Case) -> Results:
    feeds: dict[str, Array] = {}
    for name, tensor in case.fed.items():
        feeds |= {name: tensor.array} | offsets(name, tensor.levels)
    return irtool.build(program, "numpy")({name: feeds[name] for name in program.inputs})


def failure(error: Exception) -> Verdict:
    if isinstance(error, irtool.IrtoolError) and "complex numbers" in str(error):
        return Verdict(REAL_ONLY, str(error))
    return Verdict(DIFFERENT, f"{type(error).__name__}: {error}")


def agreeing(got: Array, wanted: Array) -> Array:
    """Which elements do."""
    tolerance = _TOLERANCES.get(wanted.real.dtype.name)
    with np.errstate(all="ignore"):
        return np.asarray(np.isclose(got, wanted, tolerance, tolerance, equal_nan=True) if tolerance else got == wanted)


def mismatch(actual: Results, expected: Results) -> str | None:
    for name, wanted in expected.items():
        if (got := actual.get(name)) is None:
            return f"{name} is missing"
        if (got.dtype, got.shape) != (wanted.dtype, wanted.shape):
            return f"{name} is {got.dtype}{list(got.shape)}, not {wanted.dtype}{list(wanted.shape)}"
        same = agreeing(got, wanted)
        if not same.all():
            return f"{name} has {got[~same][:4]} for {wanted[~same][:4]}, at {np.argwhere(~same)[:4].tolist()}"
    return None
