"""What a case is, and the random choices that the generators make one from."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import hypothesis
import numpy as np
from hypothesis import strategies

Array = np.ndarray[Any, Any]
FLOATS = ("float32", "float64")
COMPLEX_OF = {"float32": "complex64", "float64": "complex128"}
NUMBERS = (*FLOATS, "int64", "int32")
DTYPE_CODES = {"bool": 0, "int32": 2, "int64": 3, "float32": 5, "float64": 6, "complex64": 23, "complex128": 24}
_ROUND = (*(halves / 2 for halves in range(-8, 9)), 0, 0, 0, 1, -1, 6)


@attrs.frozen
class Tensor:
    """An input. Its sizes are unknown to irtool unless it is fixed, and a constant is part of the program."""

    array: Array
    is_fixed: bool = False
    is_constant: bool = False
    levels: list[list[int]] = attrs.Factory(list)


def fixed(array: Array) -> Tensor:
    return Tensor(array, is_fixed=True)


@attrs.frozen
class Known:
    """A row of docs/differences.md. `instead` is the right value of some outputs, or a case that Paddle gets right."""

    name: str
    instead: "dict[str, Array] | Case"


@attrs.frozen
class Case:
    """One legacy op. It is `known` if Paddle's results may be wrong for it."""

    type: str
    tensors: dict[str, Tensor]
    inputs: dict[str, list[str]]
    outputs: dict[str, list[str]]
    fetches: list[str]
    attributes: dict[str, Any]
    known: Known | None = None

    def unless(self, condition: object, name: str, instead: "Callable[[], dict[str, Array] | Case]") -> "Case":
        return attrs.evolve(self, known=Known(name, instead())) if condition else self

    def changed(self, name: str, array: Array) -> "Case":
        """The same case with another value for one input."""
        return attrs.evolve(self, tensors=self.tensors | {name: attrs.evolve(self.tensors[name], array=array)})

    @property
    def fed(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.tensors.items() if not tensor.is_constant}


class Draw:
    """Hypothesis makes every choice, but the elements of a tensor come from a seed, which is much faster.

    Half of the cases are round: their numbers are halves, so that they meet zero, thresholds and each other.
    """

    def __init__(
        self, type: str, data: strategies.DataObject, for_gradients: bool = False, is_complex: bool = False
    ) -> None:
        self.type, self._data, self.for_gradients, self.is_complex = type, data, for_gradients, is_complex
        self.rng = np.random.default_rng(self.integer(0, 2**32))
        self.allows_empty = self.rng.random() < 0.1
        self.is_round = self.rng.random() < 0.5

    def integer(self, low: int, high: int) -> int:
        hypothesis.assume(low <= high)
        return self._data.draw(strategies.integers(low, high))

    def integers(self, low: int, high: int, count: int) -> list[int]:
        return [self.integer(low, high) for _ in range(count)]

    def pick(self, *options: Any) -> Any:
        return options[self.integer(0, len(options) - 1)]

    def flag(self) -> bool:
        return self._data.draw(strategies.booleans())

    def number(self, low: float, high: float) -> float:
        number = low + (high - low) * self.integer(0, 40) / 40
        nearest_half = round(number * 2) / 2
        return nearest_half if self.is_round and low <= nearest_half <= high else number

    def some(self, **options: Any) -> dict[str, Any]:
        """Leaves some of them out, to try their defaults."""
        return {name: value for name, value in options.items() if self.integer(0, 3) < 3}

    def shape(self, lowest_rank: int = 0, highest_rank: int = 4) -> list[int]:
        return self.integers(0 if self.allows_empty else 1, 5, self.integer(lowest_rank, highest_rank))

    def stretchable(self, shape: Sequence[int]) -> list[int]:
        """A shape that broadcasts to `shape`."""
        return [self.pick(size, size, 1) for size in shape[self.integer(0, len(shape)) :]]

    def axis(self, rank: int) -> int:
        return self.integer(-max(rank, 1), max(rank, 1) - 1)

    def axes(self, rank: int, least: int = 0) -> list[int]:
        chosen = self.rng.permutation(rank)[: self.integer(min(least, rank), rank)]
        return [int(axis) - rank * self.flag() for axis in chosen]

    def real(self, *shape: int, dtype: str = "float32") -> Array:
        numbers = self.rng.standard_normal(shape)
        return np.asarray(np.round(numbers * 2) / 2 + 0.0 if self.is_round else numbers, dtype)

    def unit(self, *shape: int, dtype: str = "float32") -> Array:
        return np.asarray(self.rng.uniform(0.02, 0.98, shape), dtype)

    def whole(self, low: int, high: int, *shape: int, dtype: str = "") -> Array:
        hypothesis.assume(low < high)
        return np.asarray(self.rng.integers(low, high, shape), dtype or self.pick("int64", "int32"))

    def values(self, shape: Sequence[int], *dtypes: str) -> Array:
        """Of one of `dtypes`. Round floats reach 6, where relu6 bends, and many are zero."""
        floats = [dtype for dtype in dtypes if dtype in FLOATS and (self.for_gradients or self.is_complex)]
        dtype = self.pick(*floats or dtypes or FLOATS)
        if dtype in COMPLEX_OF.values() or (self.is_complex and dtype in FLOATS):
            real, imag = (self.real(*shape, dtype="float64") for _ in range(2))
            return np.asarray(real + 1j * imag, COMPLEX_OF.get(dtype, dtype))
        if dtype not in FLOATS:
            return self.whole(0, 2, *shape, dtype=dtype) if dtype == "bool" else self.whole(-6, 7, *shape, dtype=dtype)
        if self.is_round:
            return np.asarray(self.rng.choice(_ROUND, shape), dtype)
        return np.asarray(self.real(*shape) * 2, dtype)

    def array(self, lowest_rank: int = 0, highest_rank: int = 4, dtypes: Sequence[str] = NUMBERS) -> Array:
        return self.values(self.shape(lowest_rank, highest_rank), *dtypes)

    def like(self, other: Array, shape: Sequence[int] | None = None) -> Array:
        return self.values(other.shape if shape is None else shape, other.dtype.name)

    def vector(self, *values: float, dtype: str = "int32", constant: bool = False) -> Tensor:
        """An attribute given as a tensor, which is fed or made by the program."""
        return Tensor(np.array(values, dtype), True, dtype != "float64" and (constant or self.flag()))

    def ints(self, attribute: str, values: Sequence[int], vector: str = "", scalars: str = "") -> dict[str, Any]:
        """Integers as an attribute, or in one of the inputs that override it."""
        slot = self.pick("", vector, scalars) if values else ""
        if not slot:
            return {attribute: list(values)}
        given = self.vector(*values) if slot == vector else [self.vector(value) for value in values]
        return {attribute: [-1] * len(values), slot: given}

    def offsets(self, shortest: int = 1, count: int = 0) -> list[int]:
        return [0, *np.cumsum(self.integers(shortest, 4, count or self.integer(1, 3))).tolist()]

    def case(self, outputs: str = "Out", *more: Mapping[str, Any], **arguments: Any) -> Case:
        """Tensors are inputs and the rest attributes.

        Among `outputs`, `Out*3` holds three variables, `XShape-` is not compared and `MeanOut=Mean` is an input.
        """
        tensors, inputs, attributes = {}, {}, {}
        for name, given in (item for group in (arguments, *more) for item in group.items()):
            items = given if isinstance(given, list) and given else [given]
            if isinstance(items[0], np.ndarray | np.generic | Tensor):
                inputs[name] = [f"{name}{place}" for place in range(len(items))]
                for key, item in zip(inputs[name], items):
                    tensors[key] = item if isinstance(item, Tensor) else Tensor(np.array(item, order="C"))
            else:
                attributes[name] = given
        slots, fetches = {}, []
        for spec in outputs.split():
            slot, _, count = spec.rstrip("-").partition("*")
            slot, _, alias = slot.partition("=")
            slots[slot] = inputs[alias] if alias else [f"{slot}.{place}" for place in range(int(count or 1))]
            fetches += [] if spec.endswith("-") else slots[slot]
        return Case(self.type, tensors, inputs, slots, fetches, attributes)


Generator = Callable[[Draw], Case]
GENERATORS: dict[str, Generator] = {}


def draws(types: str) -> Callable[[Generator], Generator]:
    def register(generator: Generator) -> Generator:
        GENERATORS.update(dict.fromkeys(types.split(), generator))
        return generator

    return register
