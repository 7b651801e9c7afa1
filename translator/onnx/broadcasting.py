"""Leaves it to ONNX to stretch a size of an input that turns out to be 1.

irtool guesses that no symbolic size stretches, and builds the program again if one does. A file cannot do that, and
for an engine it takes long.
"""

import functools
from collections.abc import Sequence
from typing import Any

from ...ir import pd, prim, sizes
from ...ir.core import OPS, Value, map_arguments
from ...ir.opdef import Family, OpDef, current_builder
from ...ir.sizes import Call, Expr, Shape, Size, Symbol
from ...ir.types import TensorType
from .nodes import ARITHMETIC, Rules, node, vector
from .primitives import POINTWISE


def _parts(size: Size) -> set[Size]:
    """The sizes of which this is the largest."""
    if isinstance(size, Expr) and isinstance(size.atom, Call) and size.atom.operator == "max":
        return _parts(size.atom.left) | _parts(size.atom.right)
    return {size}


def _may_stretch(size: Size) -> bool:
    """Whether the caller gives it. Sizes that a model computes are equal by design, where they meet."""
    return all(isinstance(n, Expr) and isinstance(n.atom, Symbol) and not n.atom.from_data for n in _parts(size))


def _common(along_axis: Sequence[Size]) -> Size | None:
    """The size that these broadcast to, unless it takes a guess to tell."""
    different = sorted(set(along_axis) - {1}, key=str)
    fixed = [size for size in different if not _may_stretch(size)]
    if len(fixed) > 1:
        return None
    if fixed and (isinstance(fixed[0], int) or len(different) == 1):
        return fixed[0]
    if not all(sizes.at_least(size, 1) for size in different):
        return None
    return functools.reduce(sizes.maximum, sorted({1, *(part for n in different for part in _parts(n))}, key=str))


def _stretched_shape(shapes: Sequence[Shape]) -> Shape | None:
    """What these broadcast to, if irtool would have guessed it and there is no need to."""
    rank = max(map(len, shapes))
    axes = list(zip(*((1,) * (rank - len(shape)) + shape for shape in shapes)))
    if all(len(set(along_axis) - {1}) < 2 for along_axis in axes):
        return None
    common = tuple(size for size in map(_common, axes) if size is not None)
    return common if len(common) == rank else None


def _pointwise(definition: OpDef[..., Any], **arguments: Any) -> Value | None:
    tensors = [x for x in arguments.values() if isinstance(x, Value)]
    shape = _stretched_shape([x.shape for x in tensors])
    if shape is None:
        return None
    if definition not in POINTWISE or tensors[-1].dtype not in POINTWISE[definition][1]:  # it will take several ops
        grown = map_arguments(arguments, lambda x: _expanded(x, shape) if isinstance(x, Value) else x)
        result: Value = definition(**grown)
        return result
    alike = {name: Value(TensorType(x.dtype, shape)) if x in tensors else x for name, x in arguments.items()}
    return current_builder().add(definition, arguments, [definition.function(**alike)]).result


def _broadcast(x: Value, shape: Sequence[Size]) -> Value | None:
    unsure = [(own, size) for own, size in zip(x.shape[::-1], shape[::-1]) if own not in (1, size)]
    if not unsure or x.rank > len(shape) or not all(_may_stretch(own) for own, _ in unsure):
        return None
    for own, size in unsure:  # Expand would stretch the other side too
        prim.require(sizes.minimum(own - 1, sizes.maximum(own - size, size - own)), "==", 0)
    return _expanded(x, shape)


def _expanded(x: Value, shape: Sequence[Size]) -> Value:
    return node("Expand", x, vector(shape), shape=shape)


def _matmul(x: Value, y: Value, transpose_x: bool, transpose_y: bool) -> Value | None:
    batch = _stretched_shape([x.shape[:-2], y.shape[:-2]])
    if batch is None or x.dtype is not y.dtype or x.dtype not in ARITHMETIC:
        return None
    x, y = (prim.move_axis(each, -1, -2) if turns else each for each, turns in ((x, transpose_x), (y, transpose_y)))
    return node("MatMul", x, y, shape=(*batch, x.shape[-2], y.shape[-1]))


RULES: Rules = {
    **{each: functools.partial(_pointwise, each) for each in OPS.values() if each.family is Family.POINTWISE},
    prim.broadcast: _broadcast,
    pd.matmul: _matmul,
}
