"""A plan: all that one call of a program does, as data that can be stored.

A plan has numbered registers, which hold sizes, and numbered buffers. Each buffer is an allocation of its own that
only grows, so its address rarely changes from one input size to the next.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import attrs

from ...ir.types import DType
from .collectives import Collective
from .kernel import Kernel

INDEX_LIMIT = 2**31 - 2**20  # offsets are int32, and the last block may reach past the end
# As in the IR, dividing by zero, which only empty tensors do, is no error.
OPERATORS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "*": operator.mul,
    "//": lambda left, right: left // right if right else 0,
    "%": lambda left, right: left % right if right else left,
    "min": min,
    "max": max,
}


@attrs.frozen
class Register:
    index: int


Number: TypeAlias = int | Register


@attrs.frozen
class Span:
    buffer: int
    nbytes: Number
    offset: Number = 0


@attrs.frozen
class Tensor:
    span: Span
    dtype: DType
    shape: tuple[Number, ...]

    @property
    def static_shape(self) -> tuple[int, ...]:
        """For a weight or a variable, whose sizes are all known."""
        return tuple(size for size in self.shape if isinstance(size, int))


@attrs.frozen
class Compute:
    result: Register
    operator: str
    left: Number
    right: Number


@attrs.frozen
class Require:
    """What the program assumed of its sizes. `relation` is `==` or `>=`."""

    left: Number
    relation: str
    right: Number
    where: str


@attrs.frozen
class Limit:
    """A number of elements that must be below `INDEX_LIMIT`."""

    count: Number
    where: str


@attrs.frozen
class Reserve:
    """Makes a buffer as large as the largest of `sizes`, and keeps what it holds."""

    buffer: int
    sizes: tuple[Number, ...]


@attrs.frozen
class Table:
    """Writes the addresses of `members` to a buffer, for a batch of kernels."""

    buffer: int
    members: tuple[Span, ...]


@attrs.frozen
class Swap:
    """Two buffers trade their memory."""

    first: int
    second: int


@attrs.frozen
class Launch:
    """`kernel` is a place in the plan's kernels. The grid follows from the `extents` and the kernel's tiles.

    `layers` are the ops of the model that it computes.
    """

    kernel: int
    pointers: tuple[Span, ...]
    sizes: tuple[Number, ...]
    extents: tuple[Number, ...]
    layers: tuple[str, ...] = ()


@attrs.frozen
class Copy:
    target: Span
    source: Span


@attrs.frozen
class Run:
    """Work for the device that needs nothing from the host on the way, and so can be replayed as one graph."""

    work: tuple[Launch | Copy, ...]


@attrs.frozen
class ReadSizes:
    source: Tensor
    results: tuple[Register, ...]


@attrs.frozen
class HostOp:
    """An op that NumPy computes. `defines` gives a register the size of a result along an axis."""

    name: str
    arguments: tuple[tuple[str, Any], ...]
    results: tuple[tuple[int, DType], ...]
    defines: tuple[tuple[Register, int, int], ...]
    where: str


@attrs.frozen
class Exchange:
    """A collective. One that works in place has one span as both `source` and `target`.

    With a `ticket` it only starts, and goes on beside the steps that follow until the `Await` of that ticket.
    """

    collective: Collective
    dtype: DType
    source: Span
    target: Span
    where: str
    ticket: int | None = None


@attrs.frozen
class Await:
    ticket: int


@attrs.frozen
class If:
    condition: Tensor
    then: Steps
    otherwise: Steps


@attrs.frozen
class While:
    condition: Tensor
    body: Steps


@attrs.frozen
class Rows:
    """A tensor that a scan reads or writes row by row. Its body sees one row, as the buffer `row`."""

    whole: Span
    row: int
    row_bytes: Number
    staging: int


@attrs.frozen
class Carried:
    """A value that a scan carries, in `state`. Its body reads the buffer `current` and writes `following`.

    If the body also yields the value as a row, `following` is that row's buffer. Otherwise `staging` has room for two.
    """

    state: Span
    current: int
    following: int
    staging: int | None


@attrs.frozen
class Scan:
    """`setup` is the size arithmetic that is the same for every step."""

    length: Number
    reverse: bool
    carried: tuple[Carried, ...]
    reads: tuple[Rows, ...]
    writes: tuple[Rows, ...]
    setup: Steps
    body: Steps


Preparation: TypeAlias = Compute | Require | Limit | Reserve | Table
Step: TypeAlias = Preparation | Swap | Run | ReadSizes | HostOp | Exchange | Await | If | While | Scan
Steps: TypeAlias = tuple[Step, ...]


@attrs.frozen
class Plan:
    """A call gives `symbols` their values, runs `setup`, copies in the `inputs`, runs `steps`, and reads the `outputs`.

    `parameters` are the weights and variables that it reads, and `updates` the variables' next values.
    `zeroed` buffers start as zeros. The first holds the flags that raise the `faults`, each a place and a cause.
    """

    register_count: int
    buffer_count: int
    kernels: tuple[Kernel, ...]
    symbols: tuple[tuple[str, Register], ...]
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    parameters: tuple[tuple[str, Tensor], ...]
    updates: tuple[tuple[str, Tensor], ...]
    zeroed: tuple[Span, ...]
    faults: tuple[tuple[str, str], ...]
    setup: Steps
    steps: Steps

    def walk(self) -> Iterator[Step]:
        """Every step, those inside control flow included."""
        return _walk(self.setup + self.steps)

    @property
    def launches(self) -> list[Launch]:
        return [each for step in self.walk() if isinstance(step, Run) for each in step.work if isinstance(each, Launch)]

    def layers_of_kernels(self) -> list[tuple[str, ...]]:
        """For each kernel, those of all its launches."""
        layers: list[dict[str, None]] = [{} for _ in self.kernels]
        for launch in self.launches:
            layers[launch.kernel].update(dict.fromkeys(launch.layers))
        return list(map(tuple, layers))

    @property
    def host_ops(self) -> list[str]:
        """The names of the ops that compute a result on the CPU."""
        return [step.name for step in self.walk() if isinstance(step, HostOp) and step.results]


def _walk(steps: Steps) -> Iterator[Step]:
    for step in steps:
        yield step
        match step:
            case If():
                yield from _walk(step.then + step.otherwise)
            case While():
                yield from _walk(step.body)
            case Scan():
                yield from _walk(step.setup + step.body)
