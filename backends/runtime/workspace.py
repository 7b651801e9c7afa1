"""The registers and the buffers of one loaded plan."""

from collections.abc import Callable

from .device import Placed, Queue
from .memory import Allocation
from .plan import Number, Plan, Register, Span, Tensor


class Workspace:
    """`room` has the bytes of each buffer. `on_move` is told when one gives up its memory for more."""

    def __init__(self, plan: Plan, queue: Queue, on_move: Callable[[], None]) -> None:
        self.registers = [0] * plan.register_count
        self.addresses = [0] * plan.buffer_count
        self.room = [-1] * plan.buffer_count  # so that an empty tensor gets an address too
        self._memory: list[Allocation | None] = [None] * plan.buffer_count
        self._queue, self._on_move = queue, on_move

    def value(self, number: Number) -> int:
        return self.registers[number.index] if isinstance(number, Register) else number

    def address(self, span: Span) -> int:
        return self.addresses[span.buffer] + self.value(span.offset)

    def placed(self, tensor: Tensor) -> Placed:
        return Placed(self.address(tensor.span), tensor.dtype, tuple(map(self.value, tensor.shape)))

    def reserve(self, buffer: int, nbytes: int) -> None:
        """A buffer grows by half at least, so that rising sizes seldom move it."""
        if nbytes <= self.room[buffer]:
            return
        old = self._memory[buffer]
        new = Allocation(self._queue.device, max(nbytes, self.room[buffer] * 3 // 2))
        if old is not None:
            self._queue.keep_until_done((old, new))
            self._queue.copy(new.address, old.address, old.nbytes)  # an earlier value in it may still be needed
            self._on_move()
        self._memory[buffer], self.addresses[buffer], self.room[buffer] = new, new.address, new.nbytes

    def swap(self, a: int, b: int) -> None:
        memory, at, room = self._memory, self.addresses, self.room
        # One statement without a call, which Ctrl-C cannot split.
        memory[a], memory[b], at[a], at[b], room[a], room[b] = memory[b], memory[a], at[b], at[a], room[b], room[a]
