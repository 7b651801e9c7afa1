"""Hands random ops over to the generator of whatever runs an exported program.

The keys go, and with them the stored seed. All that is left of a key is the op's own seed, or 0 to draw afresh.
"""

import collections
from collections.abc import Callable, Iterable
from typing import Any

from ...ir import pd, prim
from ...ir.builtin import IF, PARAMETER, SCAN, WHILE, YIELD
from ...ir.core import Block, Op, Value
from ...ir.dependence import draws_numbers
from ...ir.names import SEED, stream_of
from ...ir.opdef import Family, OpDef
from ...ir.pd.random import stretched, unit_draws
from ...ir.prim import Int, Ints
from ...ir.program import Program
from ...ir.types import DType, Scalar, TensorType

# It stands where a key stood, and is not written itself.
OWN_SEED: OpDef[..., Value] = OpDef("export.seed", lambda *, seed: TensorType(DType.i64, ()), Family.BUILTIN)
_LARGEST_SEED = 2**31 - 1
_KEEP_THE_STATE = (pd.fold_in, pd.assign)
_MAKE_KEYS = (*_KEEP_THE_STATE, pd.cast, pd.reshape, pd.randint)  # a dropout's seed may be drawn
_LOOPS = (WHILE, SCAN)
Origin = tuple[Value, tuple[int, ...]]  # what a key is made from, and the numbers that are folded into that


def seed_in(key: Value) -> int:
    """The seed that stands for a key once `replace_keys` has run."""
    assert key.op is not None and key.op.definition is OWN_SEED
    seed: int = key.op["seed"]
    return seed


def replace_keys(program: Program) -> list[Op]:
    """Gives back the ops whose keys mean more than a seed can: they are fed, or draw the same numbers twice."""
    states = _states(program.body, set())
    origins = {op: _origin(op["key"]) for op in program.body.walk() if draws_numbers(op)}
    fresh = {op: numbers for op, (source, numbers) in origins.items() if source in states}
    uses = collections.Counter(fresh.values())
    repeating = {op for op, numbers in fresh.items() if uses[numbers] > 1} | _same_in_each_pass(program, origins)
    refused = []
    for op, (source, numbers) in origins.items():
        # A backward op draws again what its forward op drew.
        if op.name.endswith("_grad") or (op in repeating if op in fresh else source.contents is None):
            refused.append(op)
            continue
        with program.builder(op):
            key = OWN_SEED(seed=0 if op in fresh else _fixed_seed([*(source.contents or ()), *numbers]))
        op.set_arguments(op.arguments | {"key": key})
    return refused


def drop_state(program: Program) -> None:
    """Stop branches and loops from carrying the seed, if nothing draws from it any more."""
    states = _states(program.body, set())
    carriers = (*_KEEP_THE_STATE, *_LOOPS, YIELD)
    if any(user.definition not in carriers for state in states for user in state.users):
        return
    for op in program.body.walk():
        if op.definition in (IF, *_LOOPS):
            _stop_carrying(op, [place for place, result in enumerate(op.results) if result in states])


def _stop_carrying(op: Op, places: list[int]) -> None:
    def without(values: Iterable[Value], first: int = 0) -> tuple[Value, ...]:
        return tuple(value for place, value in enumerate(values, -first) if place not in places)

    op.results = without(op.results)
    if op.definition in _LOOPS:
        op.set_arguments(op.arguments | {"carried": without(op["carried"])})
    for region in op.regions:
        region.arguments = without(region.arguments)
        region.terminator.set_arguments({"values": without(region.outputs, first=int(op.definition is WHILE))})


def _states(block: Block, found: set[Value]) -> set[Value]:
    """Adds the stored seed, and what becomes of it in this block."""
    for op in block:
        is_stored = op.definition is PARAMETER and op["name"] == SEED
        if is_stored or (op.definition in _KEEP_THE_STATE and op.operands[0] in found):
            found.add(op.result)
        elif op.definition in _LOOPS:
            for start, argument, result in zip(op["carried"], op.regions[0].arguments, op.results):
                found.update((argument, result) if start in found else ())
        for region in op.regions:
            _states(region, found)
        if op.definition is IF:
            yielded = zip(op.results, *(region.outputs for region in op.regions))
            found.update([result for result, *choices in yielded if found.issuperset(choices)])
    return found


def _origin(key: Value) -> Origin:
    numbers = []
    while op := key.made_by(*_MAKE_KEYS):
        numbers += [op["number"]] if op.definition is pd.fold_in else []
        key = op.operands[0]
    return key, tuple(numbers)


def _same_in_each_pass(program: Program, origins: dict[Op, Origin]) -> set[Op]:
    found: set[Op] = set()
    for body in (op.regions[0] for op in program.body.walk() if op.definition in _LOOPS):
        inside = {*body.arguments, *(result for op in body.walk() for result in op.results)}
        inside.update(argument for op in body.walk() for region in op.regions for argument in region.arguments)
        found.update(op for op in body.walk() if op in origins and origins[op][0] not in inside)
    return found


def _fixed_seed(numbers: Iterable[Scalar]) -> int:
    """The op's own seed, if the key was made of nothing else. Any other constant key gets a seed of its own."""
    match [number for number in numbers if number]:
        case [int() as seed] if abs(seed) <= _LARGEST_SEED:
            return seed
        case several:
            return _hashed(tuple(several))


def _hashed(numbers: tuple[Scalar, ...]) -> int:
    return stream_of(str(numbers)) % _LARGEST_SEED + 1


def _fold_in(key: Value, number: int) -> Value:
    if not key.made_by(OWN_SEED):
        return prim.splitmix(key, number)
    seed = seed_in(key)
    return OWN_SEED(seed=_hashed((seed, number)) if seed else 0)


def uniform_by_unit_draws(key: Value, shape: Ints, min: Value | Scalar, max: Value | Scalar, dtype: DType) -> Value:
    draws = unit_draws(key, prim.sizes_of(shape), DType.f64 if dtype is DType.f64 else DType.f32)
    return prim.convert(stretched(draws, min, max), dtype)


def _randint(key: Value, shape: Ints, low: Int, high: Int, dtype: DType) -> Value:
    first, count = prim.size_of(low), prim.size_of(high) - prim.size_of(low)
    prim.require_at_least(count, 1, f"there is no integer in [{low}, {high})")
    steps = prim.cast(unit_draws(key, prim.sizes_of(shape)) * count, dtype=DType.i64)
    return prim.convert(prim.minimum(steps, count - 1) + first, dtype)


# The ops whose own bodies work on the bits of a key. Every other random op comes down to these.
RULES: dict[OpDef[..., Any], Callable[..., Value]] = {
    pd.fold_in: _fold_in,
    pd.uniform: uniform_by_unit_draws,
    pd.randint: _randint,
}
