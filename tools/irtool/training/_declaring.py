"""The types of inputs and parameters, from shapes and dtypes as people write them."""

import numbers
from collections.abc import Iterable
from typing import Any, TypeAlias

from ..ir import DType, IrtoolError, TensorType, symbol
from ..ir.sizes import Expr, Size

# A DType, its name as in "int64" or "i64", or a dtype of NumPy or torch.
DTypeLike: TypeAlias = Any


def input_type(name: str, shape: Iterable[int | str | None], dtype: DTypeLike) -> TensorType:
    def size_of(axis: int, size: int | str | Expr | None) -> Size:
        if isinstance(size, Expr):
            return size
        if size is None or size == -1:
            return symbol(f"{name}_{axis}")
        return symbol(size) if isinstance(size, str) else _fixed_size(name, size)

    return TensorType(_dtype(name, dtype), tuple(size_of(*each) for each in enumerate(_sizes(name, shape))))


def parameter_type(name: str, shape: Iterable[int], dtype: DTypeLike) -> TensorType:
    return TensorType(_dtype(name, dtype), tuple(_fixed_size(name, size) for size in _sizes(name, shape)))


def _sizes(name: str, shape: Any) -> list[Any]:
    if isinstance(shape, str) or not isinstance(shape, Iterable):
        raise IrtoolError(f"the shape of '{name}' must be a list such as [3, 2], not {shape!r}")
    return list(shape)


def _fixed_size(name: str, size: Any) -> int:
    if not isinstance(size, numbers.Real) or size < 0 or size % 1:
        raise IrtoolError(f"a size of '{name}' must be a whole number that is not negative, not {size!r}")
    return int(float(size))


def _dtype(name: str, given: DTypeLike) -> DType:
    if isinstance(given, DType):
        return given
    spelled = getattr(given, "__name__", str(given)).removeprefix("torch.")
    for dtype in DType:
        if spelled in (dtype.name, dtype.value):
            return dtype
    raise IrtoolError(f"the dtype of '{name}' must be one of {', '.join(each.value for each in DType)}, not {given!r}")
