"""Builds a training program from Python, with variables that are the caller's own arrays or are declared lazily."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Self

import attrs

from ..ir import DType, IrtoolError, Program, TensorType, Value, parameter, pd, set_parameter, symbol
from ..ir.arrays import seed_array
from ..ir.builtin import PARAMETER
from ..ir.names import SEED, stream_of
from ..ir.opdef import Builder
from ..ir.rebuild import rebuild
from ..ir.types import FLOATS
from ..passes.optimise.cleanup import hoist_parameters
from ..passes.training.gradients import build_gradients, trainable_parameters
from ..passes.training.modes import train_mode
from ._initializers import Constant, Initializer, Xavier
from ._optimizers import Group, Optimizer
from ._startup import initialize
from ._tensors import Eager, is_eager


@attrs.frozen
class Variable:
    """What a graph knows about one stored variable. `value` stands for it in ops."""

    name: str
    value: Value
    trainable: bool
    placement: str
    l1: float
    l2: float


class Graph:
    """While it is entered, `pd` ops go into `program`, which starts empty or as a copy of the one given.

    `startup` initialises the parameters that it declares. Each graph has its own names. With `training`, the program
    that is given goes into train mode: batch norm uses and updates batch statistics, and dropout drops.
    """

    def __init__(self, program: Program | None = None, *, seed: int = 0, training: bool = False) -> None:
        self.program = Program.build({}, dict) if program is None else rebuild(program)
        hoist_parameters(self.program)
        if training:
            train_mode(self.program, seed=seed)
        self.startup = Program.build({}, dict)
        self.startup.weights[SEED] = seed_array(seed)
        with self.startup.builder(before=self.startup.body.terminator):
            self._seed = parameter(SEED, TensorType(DType.i64, ()))
        self._values = self.program.parameters
        self._eager: dict[int, tuple[Any, str]] = {}  # holding each array keeps its id from being reused
        self._builders: list[Builder] = []
        self._is_lazy, self._keys = False, itertools.count()

    def __enter__(self) -> Self:
        self._builders.append(builder := self.program.builder(before=self.program.body.terminator))
        builder.adopt = lambda leaf: self._adopt(leaf) if is_eager(leaf) else leaf
        builder.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._builders.pop().__exit__(kind, error, traceback)

    def __getitem__(self, name: str) -> Value:
        """Any variable of the program, such as an output of the model that the graph began with."""
        return self._values.get(name) or self.program.variable(name)

    def input(self, name: str, shape: Sequence[int | str], dtype: DType = DType.f32) -> Value:
        """A size given as a name may differ from call to call."""
        self._check_unused(name)
        value = Value(TensorType(dtype, tuple(symbol(n) if isinstance(n, str) else n for n in shape)), name=name)
        self.program.body.arguments += (value,)
        return value

    def output(self, **values: Value) -> None:
        self.program.set_outputs(self.program.outputs | values)

    def variable(
        self, tensor: Any, name: str | None = None, *, trainable: bool | None = None, l1: float = 0.0, l2: float = 0.0
    ) -> Value:
        """Make a NumPy array or a torch tensor a variable. After each step of training it holds the update.

        By default an array of floats is trainable, and a tensor is if it requires a gradient.
        """
        if id(tensor) in self._eager:
            known = self.lookup(tensor)
            if name not in (None, known.name) or trainable not in (None, known.trainable) or l1 or l2:
                raise IrtoolError(f"this array is already the variable '{known.name}'")
            return known.value
        name = name or next(
            each for n in itertools.count(len(self._eager)) if (each := f"variable_{n}") not in self._values
        )
        eager = Eager(tensor, name)
        trainable = eager.requires_grad if trainable is None else trainable
        if trainable and not eager.is_writable:
            raise IrtoolError(f"the array of '{name}' is read-only, so it cannot be trained")
        value = self._declare(name, eager.type, trainable=trainable, l1=l1, l2=l2, placement=eager.placement)
        self._eager[id(tensor)] = tensor, name
        self.program.weights.provide(name, eager.read, eager.write if eager.is_writable else None)
        return value

    def parameter(
        self, name: str, shape: Sequence[int], initializer: Initializer | None = None, *, dtype: DType = DType.f32,
        trainable: bool = True, l1: float = 0.0, l2: float = 0.0,
    ) -> Value:  # fmt: skip
        """Declare a variable, by default with Xavier's initialiser. Outside `lazy` it gets its value at once."""
        self._check_unused(name)
        type = TensorType(dtype, tuple(map(int, shape)))
        try:
            self._add_initializer(self.startup, self._seed, name, type, initializer or Xavier())
        except IrtoolError as error:
            raise error.at(f"the parameter '{name}'") from None
        value = self._declare(name, type, trainable=trainable, l1=l1, l2=l2)
        if not self._is_lazy:
            alone = Graph(seed=int(self.startup.weights[SEED]))
            self._add_initializer(alone.startup, alone._seed, name, type, initializer or Xavier())
            self.program.weights[name] = initialize(alone.startup)[name]
        return value

    @contextlib.contextmanager
    def lazy(self) -> Iterator[None]:
        """Parameters declared inside hold no memory until the startup program runs."""
        before, self._is_lazy = self._is_lazy, True
        try:
            yield
        finally:
            self._is_lazy = before

    def lookup(self, what: Any) -> Variable:
        """The variable that an array, a tensor, a value or a name stands for."""
        name = what if isinstance(what, str) else self._eager.get(id(what), (None, None))[1]
        if isinstance(what, Value) and (op := what.made_by(PARAMETER)) and self._values.get(op["name"]) is what:
            name = op["name"]
        if name not in self._values:
            raise IrtoolError(f"{what if isinstance(what, str | Value) else 'this array'} is no variable of this graph")
        op = self._values[str(name)].op
        assert name is not None and op is not None
        trainable = name in trainable_parameters(self.program) if op["trainable"] is None else op["trainable"]
        return Variable(name, op.result, trainable, op["placement"], op["l1"], op["l2"])

    def update(self, variable: Any, value: Value) -> None:
        """Give a variable a new value at the end of each step, as a running statistic needs."""
        self._store(self.lookup(variable).name, value)

    def random_key(self) -> Value:
        """A key for `pd.dropout` or another random op. It is new at each step."""
        with self:
            if SEED not in self._values:
                self._store(SEED, pd.fold_in(self._declare(SEED, self._seed.type, trainable=False), 0))
                self.program.weights[SEED] = self.startup.weights[SEED]
            return pd.fold_in(self._values[SEED], stream_of(f"key {next(self._keys)}"))

    def minimize(
        self, loss: Value, optimizer: Optimizer, groups: Sequence[Group] = (), *, clip_norm: float | None = None
    ) -> None:
        """Add the backward pass and the update of each trainable variable. `clip_norm` bounds the global norm.

        The rates are the variables `learning_rate` and, for group N, `learning_rate_of_group_N`. A step may feed them.
        """
        settings: dict[str, tuple[int, Group]] = {}
        for number, group in enumerate(groups):
            for name in (self.lookup(each).name for each in group.variables):
                if settings.setdefault(name, (number, group))[0] != number:
                    raise IrtoolError(f"the variable '{name}' is in two groups")
        changing, plain = self.program.updates, (-1, Group(()))
        names = [
            n for n in trainable_parameters(self.program) if not settings.get(n, plain)[1].frozen and n not in changing
        ]
        with self, self.lazy():
            gradients = build_gradients(self.program, {name: self._values[name] for name in names}, loss)
            if not gradients:
                raise IrtoolError("the loss depends on no trainable variable")
            for name, gradient in gradients.items():
                gradients[name] = pd.gradient(gradient, parameter=name)
                gradients[name].name, gradient.name = gradient.name, None
            for name, gradient in _clipped(gradients, clip_norm).items():
                variable, (number, group) = self.lookup(name), settings.get(name, plain)
                if l2 := variable.l2 if group.l2 is None else group.l2:
                    gradient = pd.add(gradient, pd.scale(variable.value, l2))
                if l1 := variable.l1 if group.l1 is None else group.l1:
                    gradient = pd.add(gradient, pd.scale(pd.sign(variable.value), l1))
                key, rate = f"learning_rate_of_group_{number}", group.learning_rate
                if rate is None:
                    key, rate = "learning_rate", optimizer.learning_rate
                if key not in self._values:
                    self.parameter(key, (), Constant(rate), trainable=False)
                self._apply(optimizer, variable, gradient, self._values[key])

    def _apply(self, optimizer: Optimizer, variable: Variable, gradient: Value, rate: Value) -> None:
        names, like = [variable.name], variable.value
        # In bfloat16, a decay of 0.999 would change nothing.
        dtype = DType.f32 if like.dtype is DType.bf16 else like.dtype

        def state(suffix: str, start: float, scalar: bool = False) -> Value:
            names.append(f"{variable.name}_{suffix}")
            shape = () if scalar else [int(str(size)) for size in like.shape]
            return self.parameter(names[-1], shape, Constant(start), dtype=dtype, trainable=False)

        for value, name in zip(optimizer._step(like, gradient, rate, state), names, strict=True):
            self._store(name, value)

    def _adopt(self, tensor: Any) -> Value:
        return self.variable(tensor) if id(tensor) in self._eager else self.variable(tensor, trainable=False)

    def _check_unused(self, name: str) -> None:
        if name in self._values or name in self.program.inputs:
            raise IrtoolError(f"the graph already has a variable named '{name}'")

    def _declare(self, name: str, type: TensorType, **settings: Any) -> Value:
        self._check_unused(name)
        if settings["trainable"] and type.dtype not in FLOATS:
            raise IrtoolError(f"the variable '{name}' is {type}, and only floats can be trained")
        with self.program.builder(before=self.program.body.first) as builder:
            self._values[name] = value = builder.add(PARAMETER, PARAMETER.bind([name], settings), [type]).result
        value.name = name
        return value

    def _store(self, name: str, value: Value) -> None:
        if value.type != self._values[name].type:
            raise IrtoolError(f"the variable '{name}' is {self._values[name].type}, and cannot become {value.type}")
        with self:
            set_parameter(value, name)

    @staticmethod
    def _add_initializer(startup: Program, seed: Value, name: str, type: TensorType, initializer: Initializer) -> None:
        with startup.builder(before=startup.body.terminator):
            set_parameter(initializer._build(pd.fold_in(seed, stream_of(name)), type), name)


def _clipped(gradients: dict[str, Value], limit: float | None) -> dict[str, Value]:
    if limit is None:
        return gradients
    squares = [pd.cast(pd.squared_l2_norm(each), dtype=DType.f32) for each in gradients.values()]
    norm, bound = pd.reshape(pd.sqrt(pd.add_n(squares)), ()), pd.full((), limit)
    factor = pd.divide(bound, pd.maximum(norm, bound))
    return {name: pd.multiply(each, pd.cast(factor, dtype=each.dtype)) for name, each in gradients.items()}
