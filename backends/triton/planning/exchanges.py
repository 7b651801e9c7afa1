"""Plans collectives. Each has memory of its own, since other kernels run while it is under way."""

import itertools

from ....ir import prim, sizes
from ....ir.core import Op
from ....ir.program import Program
from ...arrivals import arrivals
from ...runtime.collectives import Collective
from ...runtime.kernel import POINTER_ALIGNMENT
from ...runtime.plan import Await, Copy, Exchange, Span
from .memory import Memory
from .steps import StepWriter


class ExchangePlanner:
    def __init__(self, program: Program, steps: StepWriter, memory: Memory) -> None:
        self._steps, self._memory = steps, memory
        self._arrivals = arrivals(program.body)
        self._tickets: dict[Op, int] = {}

    def start(self, op: Op) -> None:
        if op.definition in (prim.all_reduce, prim.from_root):
            source = target = self._bucket(op)
        elif op.definition is prim.send:
            source = target = self._copied(op)
        elif op.definition is prim.receive:
            source = target = self._memory.new(op.result)
        else:
            source, target = self._copied(op), self._memory.new(op.result)
        ticket = self._tickets[op] = len(self._tickets)
        dtype = (op.operands or op.results)[0].dtype
        self._steps.add(Exchange(Collective.of(op), dtype, source, target, op.where, ticket))

    def wait_for(self, op: Op) -> None:
        """Await the collectives that must be over before this op."""
        for collective in self._arrivals.get(op, ()):
            self._steps.add(Await(self._tickets[collective]))

    def _copied(self, op: Op) -> Span:
        buffer = self._memory.buffer()
        self._memory.copy(op["x"], buffer)
        return Span(buffer, self._steps.number(op["x"].type.nbytes))

    def _bucket(self, op: Op) -> Span:
        """Copies of the operands side by side, which become the results."""
        lengths = (sizes.ceildiv(x.type.nbytes, POINTER_ALIGNMENT) * POINTER_ALIGNMENT for x in op.operands)
        *starts, total = itertools.accumulate(lengths, initial=0)
        bucket = self._memory.reserved(self._memory.buffer(), total)
        for x, result, start in zip(op.operands, op.results, starts):
            self._memory.place(result, bucket.buffer, start)
            self._steps.add_work(Copy(self._memory.span(result), self._memory.span(x)))
        return bucket
