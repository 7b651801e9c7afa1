"""Finds which float32 values of a fused program can do with 16 bits.

An *activation* lies between two products. Statistics, masks, coordinates and what follows the last product do not, or
are told from it by what they are made of or lead to.
"""

from collections.abc import Callable, Iterator

from ....ir import prim
from ....ir.builtin import FUSION, PARAMETER
from ....ir.core import Block, Op, Value, leaves
from ....ir.lazy import np
from ....ir.opdef import Family
from ....ir.program import Program
from ....ir.types import INTEGERS, DType
from .products import multiplied

# From here on a number is taken for a mask or a scale. Adding it to an activation leaves 16 bits for neither.
_LARGE = 1e4
_SMALLEST_NORMAL = {DType.f16: 2.0**-14, DType.bf16: 2.0**-126}
# A shallower matrix product gains nothing from tensor cores, and is likely to be on coordinates or angles.
_LEAST_DEPTH = 16
_BOUNDED = (prim.tanh, prim.erf, prim.sin, prim.cos, prim.atan, prim.exp, prim.div, prim.log)
_BOUNDS = (prim.maximum, prim.minimum)
_EXPLODING = (prim.exp, prim.expm1, prim.pow, prim.sinh, prim.cosh)
# A small change to an operand of these can change the result wholly. A largest value starts a softmax, or chooses.
_SENSITIVE = (
    *(prim.floor, prim.ceil, prim.round, prim.trunc, prim.mod, prim.sin, prim.cos, prim.tan, prim.bitcast),
    *(prim.reduce_max, prim.reduce_min),
)


def only_moves(op: Op) -> bool:
    """Whether its result holds nothing but zeros and elements of its `x`."""
    is_zero_padding = op.definition is prim.pad and op["value"] == 0
    return is_zero_padding or op.definition in (prim.reshape, prim.transpose, prim.slice, prim.broadcast, prim.take)


class Roles:
    """`products` are the contractions that can multiply in `half`. No op that `is_kept` reads or writes 16 bits."""

    def __init__(self, program: Program, half: DType, is_kept: Callable[[Op], bool]) -> None:
        self._sources: dict[Value, Value] = {}  # across the borders of kernels
        self._ops = list(self._flattened(program.body))
        self._readers: dict[Value, list[Op]] = {}
        for op in self._ops:
            for x in self._operands(op):
                self._readers.setdefault(x, []).append(op)
        self._kept = set(filter(is_kept, self._ops))
        self._peaks = _peaks_of_weights(program)
        self._large = self._spread(self._makes_large, lambda op: op.definition not in _BOUNDED)
        faint = {x for x, peak in self._peaks.items() if 0 < peak < _SMALLEST_NORMAL[half]}
        self._faint = self._spread(lambda op: op.results[0] in faint, only_moves)
        self.products = set(filter(self._is_half_product, self._ops))
        self._activations = self._find_activations()

    def _flattened(self, block: Block) -> Iterator[Op]:
        for op in block:
            if op.definition is not FUSION:
                yield from (inner for region in op.regions for inner in self._flattened(region))
                yield op
                continue
            (region,) = op.regions
            self._sources.update(zip(region.arguments, map(self._source, op["inputs"])))
            self._sources.update(zip(op.results, map(self._source, region.outputs)))
            yield from (inner for inner in region if inner.results)

    def _source(self, value: Value) -> Value:
        return self._sources.get(value, value)

    def _operands(self, op: Op) -> list[Value]:
        return list(map(self._source, op.operands))

    def _spread(self, starts: Callable[[Op], bool], passes_on: Callable[[Op], bool]) -> set[Value]:
        """The results of ops that start something, and what follows from them short of a contraction."""
        found: set[Value] = set()
        for op in filter(lambda op: op.results, self._ops):
            is_reached = op.definition.family is not Family.CONTRACTION and not found.isdisjoint(self._operands(op))
            if starts(op) or (is_reached and passes_on(op)):
                found.update(op.results)
        return found

    def _trace_back(self, starts: Callable[[Op], bool]) -> set[Value]:
        """The operands of ops that start something, and what they follow from since the last product."""
        found: set[Value] = set()
        for op in reversed(self._ops):
            if starts(op) or (op not in self.products and not found.isdisjoint(op.results)):
                found.update(map(self._source, multiplied(op)) if op in self.products else self._operands(op))
        return found

    def _makes_large(self, op: Op) -> bool:
        if op.definition is PARAMETER:
            return self._peaks.get(op.result, 0) >= _LARGE
        if op.definition in _BOUNDS or op.definition in _BOUNDED or op.results[0].dtype is not DType.f32:
            return False
        if op.definition.family not in (Family.POINTWISE, Family.SOURCE) and op.definition is not prim.pad:
            return False
        numbers = (op.arguments[name] for name in ("x", "y", "value", "values") if name in op.arguments)
        return any(isinstance(each, int | float) and abs(each) >= _LARGE for each in leaves(tuple(numbers)))

    def _is_half_product(self, op: Op) -> bool:
        if op.definition.family is not Family.CONTRACTION or op.result.dtype is not DType.f32 or op in self._kept:
            return False
        depth = op.operands[0].shape[-1]
        if op.definition is prim.matmul and isinstance(depth, int) and depth < _LEAST_DEPTH:
            return False
        return not any(x in self._large or x in self._faint for x in map(self._source, multiplied(op)))

    def _find_activations(self) -> set[Value]:
        def starts(op: Op) -> bool:
            is_embedding = op.definition is prim.take and self._source(op["x"]) in self._peaks and op["x"].rank > 1
            return is_embedding or op.definition.family is Family.CONTRACTION

        following = self._spread(starts, _keeps_scale)
        leading = self._trace_back(self.products.__contains__)
        return (following & leading) - self._trace_back(_is_sensitive) - self._large - self._faint

    def is_weight(self, value: Value) -> bool:
        return value in self._peaks

    def is_rounded_anyway(self, value: Value) -> bool:
        """Whether only products read it, so that storing it in 16 bits changes no result."""
        return self._all_reads(self._source(value), self._is_multiplied)

    def is_activation(self, value: Value) -> bool:
        source = self._source(value)
        is_free = source.op not in self._kept and self._all_reads(source, lambda x, op: op not in self._kept)
        return source in self._activations and is_free

    def is_table_of_activations(self, value: Value) -> bool:
        """Whether it is an embedding, which a product may read too."""
        return self._all_reads(value, lambda x, op: self._is_multiplied(x, op) or self.is_activation(x))

    def _is_multiplied(self, value: Value, op: Op) -> bool:
        others = op.operands[len(multiplied(op)) :] if op in self.products else op.operands
        return value not in map(self._source, others)

    def _all_reads(self, value: Value, holds: Callable[[Value, Op], bool]) -> bool:
        """Whether it holds for each op that reads the value, or its elements after they were moved."""
        pending = [value]
        while pending:
            current = pending.pop()
            for op in self._readers.get(current, ()):
                if only_moves(op) and op not in self._kept:
                    pending.append(op.result)
                elif not holds(current, op):
                    return False
        return True


def _keeps_scale(op: Op) -> bool:
    is_square = op.definition is prim.mul and op["x"] is op["y"]
    is_elementwise = op.definition.family in (Family.POINTWISE, Family.VIEW, Family.GATHER, Family.WINDOW)
    return is_elementwise and not is_square and op.definition not in _EXPLODING


def _is_sensitive(op: Op) -> bool:
    is_truncation = op.definition is prim.cast and op["x"].dtype is DType.f32 and op["dtype"] in INTEGERS
    return is_truncation or op.definition in _SENSITIVE


def _peaks_of_weights(program: Program) -> dict[Value, float]:
    """The largest magnitude in each float32 weight that never changes."""
    peaks, changing = {}, program.updates
    for op in program.body.walk():
        is_constant = op.definition is PARAMETER and op["name"] in program.weights and op["name"] not in changing
        if is_constant and op.result.dtype is DType.f32:
            array = program.weights.checked(op["name"], op.result.type)
            peaks[op.result] = float(np.maximum(array.max(initial=0), -array.min(initial=0)))
    return peaks
