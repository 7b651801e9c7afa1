"""Decides in which buffer of a plan each value lies."""

from collections.abc import Hashable, Iterable

from ....ir.core import Op, Value
from ....ir.sizes import Size, depends_on_data
from ....ir.types import TensorType
from ...lifetimes import Lifetimes
from ...runtime.plan import Copy, Number, Span, Swap, Tensor
from .steps import StepWriter


class Memory:
    def __init__(self, steps: StepWriter, lifetimes: Lifetimes) -> None:
        self.buffer_count = 0
        self._steps, self._lifetimes = steps, lifetimes
        self._movable: set[Value] = set()
        self._named: dict[Hashable, int] = {}
        self._lent: set[int] = set()
        self._places: dict[Value, tuple[int, Number]] = {}  # a buffer and an offset
        self._destinations: dict[Value, int] = {}

    def buffer(self, name: Hashable = None) -> int:
        """A new buffer, or the one that all who give this name share."""
        if name in self._named:
            return self._named[name]
        buffer = self.buffer_count
        self.buffer_count += 1
        if name is not None:
            self._named[name] = buffer
        return buffer

    def lent_buffer(self) -> int:
        """One whose memory the runtime supplies: a weight, a variable, or one step's part of a scan."""
        buffer = self.buffer()
        self._lent.add(buffer)
        return buffer

    def reserved(self, buffer: int, nbytes: Size) -> Span:
        span = Span(buffer, self._steps.number(nbytes))
        if buffer not in self._lent:
            self._steps.reserve(buffer, span.nbytes)
        return span

    def scratch(self, name: Hashable, nbytes: Size) -> Span:
        """Memory that lasts only for one op."""
        return self.reserved(self.buffer(name), nbytes)

    def direct(self, value: Value, buffer: int) -> None:
        """When the value is made, make it here, to spare a copy. The first such wish holds."""
        self._destinations.setdefault(value, buffer)

    def new(self, value: Value, slot: Hashable = None) -> Span:
        """Give a value memory. Values with the same `slot` share it."""
        buffer = self._destinations[value] if value in self._destinations else self.buffer(slot)
        self.place(value, buffer)
        return self.reserved(buffer, value.type.nbytes)

    def place(self, value: Value, buffer: int, offset: Size = 0) -> None:
        self._places[value] = buffer, self._steps.number(offset)

    def place_all(self, values: Iterable[Value], buffers: Iterable[int]) -> None:
        for value, buffer in zip(values, buffers):
            self.place(value, buffer)

    def alias(self, value: Value, source: Value) -> None:
        """`value` is `source`, or its first bytes."""
        self._places[value] = self._places[source]

    def copy(self, value: Value, buffer: int) -> None:
        """Unless it is there already."""
        target = self.reserved(buffer, value.type.nbytes)
        if self._places[value] != (buffer, 0) and target.nbytes != 0:
            self._steps.add_work(Copy(target, self.span(value)))

    def place_growing(self, values: Iterable[Value], buffers: Iterable[int]) -> None:
        """Each value has its buffer to itself. If data decides its length, `move` may hand that memory on."""
        for value, buffer in zip(values, buffers):
            self.place(value, buffer)
            if value.rank and depends_on_data(value.shape[0]):
                self._movable.add(value)

    def move(self, value: Value, user: Op, buffer: int) -> None:
        """Like `copy`. But if `user` is the last to need a growing value, the two buffers only trade their memory."""
        if value in self._movable and buffer not in self._lent and self._lifetimes.is_last_use(value, user):
            self._steps.add(Swap(self._places[value][0], buffer))
        else:
            self.copy(value, buffer)

    def span(self, value: Value) -> Span:
        buffer, offset = self._places[value]
        return Span(buffer, self._steps.number(value.type.nbytes), offset)

    def tensor(self, value: Value) -> Tensor:
        return Tensor(self.span(value), value.dtype, tuple(map(self._steps.number, value.shape)))

    def tensor_in(self, buffer: int, type: TensorType) -> Tensor:
        span = Span(buffer, self._steps.number(type.nbytes))
        return Tensor(span, type.dtype, tuple(map(self._steps.number, type.shape)))
