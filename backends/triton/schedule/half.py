"""Makes a float32 program store its weights and activations in 16 bits. All arithmetic stays in float32."""

import fnmatch
import functools
from collections.abc import Callable, Sequence

from ....ir import prim
from ....ir.builtin import FUSION, PARAMETER, YIELD
from ....ir.core import Block, Location, Op, Value, map_arguments
from ....ir.errors import IrtoolError
from ....ir.names import LOSS_SCALE
from ....ir.program import Program
from ....ir.types import Array, DType, TensorType
from ....passes.manager import register_pass, run_passes
from ....passes.optimise.folding import WeightNames
from ..layers import locate_ops, number_of
from ..options import HALF_DTYPES
from .products import is_narrow, multiplied
from .roles import Roles, only_moves


@register_pass("half-precision")
def half_precision(program: Program, *, dtype: str = "fp16", keep: str = "") -> None:
    """Store weights and activations in fp16 or bf16, and round what products read. It runs `kernels` if need be.

    `keep` names ops to leave in float32, with spaces between them.
    """
    if dtype not in HALF_DTYPES:
        raise IrtoolError(f"the option 'dtype' of 'half-precision' must be {' or '.join(HALF_DTYPES)}, not '{dtype}'")
    kept = named_ops(program, keep.split())
    if not any(op.definition is FUSION for op in program.body.walk()):
        run_passes(program, "kernels", verify=False)
    narrow(program, HALF_DTYPES[dtype], kept)


def named_ops(program: Program, names: Sequence[str]) -> Callable[[Op], bool]:
    """The test for an op that comes from one of these, whatever passes have since made of it."""
    if names:
        locate_ops(program)

    def is_named(op: Op, name: str) -> bool:
        return op.location is not None and any(
            name == each or fnmatch.fnmatchcase(each, name) for each in _names_of(op)
        )

    for name in names:
        if not any(is_named(op, name) for op in program.body.walk()):
            raise IrtoolError(f"no op has the type, the number or the variable '{name}', to keep it in float32")
    return lambda op: any(is_named(op, name) for name in names)


def _names_of(op: Op) -> list[str]:
    assert op.location is not None
    return [op.location.type, number_of(op.location), *op.location.variables]


def narrow(program: Program, half: DType, is_kept: Callable[[Op], bool]) -> None:
    roles, names = Roles(program, half, is_kept), WeightNames(program)
    # Gradients are too small for float16 unless the loss is scaled, so a training step loses no more than it must.
    has_room = half is DType.bf16 or not program.updates or LOSS_SCALE in program.updates
    ops = list(program.body.walk())
    weights = [op.result for op in ops if op.definition is PARAMETER and roles.is_weight(op.result)]
    results = [result for op in ops if op.definition is FUSION for result in op.results if result.dtype is DType.f32]
    weights = [x for x in weights if roles.is_table_of_activations(x) and _stays_in_kernels(x)]
    results = [x for x in results if roles.is_rounded_anyway(x) or (has_room and roles.is_activation(x))]
    for weight in weights:
        assert weight.op is not None
        load = program.weights.loader(weight.op["name"], weight.type)
        name = names.after(weight.op["name"], half.name)
        program.weights.provide(name, functools.partial(_narrowed, load, half))
        weight.op.set_arguments(weight.op.arguments | {"name": name})
    for value in *weights, *filter(_stays_in_kernels, results):
        _retype(value, half)
    for op in ops:
        if op.definition is FUSION:
            op.regions = (_Rewriter(roles, half).region(op),)


def _narrowed(load: Callable[[], Array], half: DType) -> Array:
    return load().astype(half.value)


def _stays_in_kernels(value: Value) -> bool:
    """Whether only kernels read it, under whatever shape. Outputs, variables and control flow keep their dtypes."""
    return all(
        _stays_in_kernels(user.result) if user.definition is prim.reshape else user.definition is FUSION
        for user in value.users
    )


def _retype(value: Value, half: DType) -> None:
    value.type, value.contents = TensorType(half, value.shape), None
    for user in value.users:
        if user.definition is prim.reshape:
            _retype(user.result, half)


class _Rewriter:
    """Copies a kernel's region, for inputs and results that may have become 16-bit."""

    def __init__(self, roles: Roles, half: DType) -> None:
        self._roles, self._half = roles, half
        self._copies: dict[Value, Value] = {}
        self._casts: dict[tuple[Value, DType], Value] = {}
        self._block = Block()

    def region(self, kernel: Op) -> Block:
        (old,) = kernel.regions
        self._block = Block(Value(x.type) for x in kernel["inputs"])
        self._copies.update(zip(old.arguments, self._block.arguments))
        for op in old:
            if op.definition is not YIELD:
                self._copy(op)
        outputs = (self._cast(self._copies[x], result.dtype, None) for x, result in zip(old.outputs, kernel.results))
        self._block.insert(Op(YIELD, {"values": tuple(outputs)}))
        return self._block

    def _copy(self, op: Op) -> None:
        is_moving = only_moves(op)
        rounded = multiplied(op) if op in self._roles.products and not is_narrow(op) else ()

        def operand(leaf: object) -> object:
            if not isinstance(leaf, Value):
                return leaf
            copy = self._copies[leaf]
            if leaf in rounded:
                copy = self._cast(copy, self._half, op.location)
            return copy if is_moving else self._cast(copy, leaf.dtype, op.location)

        arguments = map_arguments(op.arguments, operand)
        dtype = arguments["x"].dtype if is_moving else op.result.dtype
        copy = Op(op.definition, arguments, [TensorType(dtype, op.result.shape)], location=op.location)
        self._block.insert(copy)
        self._copies[op.result] = copy.result

    def _cast(self, value: Value, dtype: DType, location: Location | None) -> Value:
        if value.dtype is dtype:
            return value
        if (value, dtype) not in self._casts:
            cast = Op(prim.cast, {"x": value, "dtype": dtype}, [TensorType(dtype, value.shape)], location=location)
            self._block.insert(cast)
            self._casts[value, dtype] = cast.result
        return self._casts[value, dtype]
