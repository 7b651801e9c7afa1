"""Collects the steps of a plan, and compiles sizes into arithmetic on its registers."""

import contextlib
import functools
from collections import ChainMap
from collections.abc import Hashable, Iterator

from ....ir import sizes
from ....ir.errors import IrtoolError
from ....ir.sizes import Atom, Call, Size
from ...runtime.plan import Compute, Copy, Launch, Limit, Number, Register, Require, Reserve, Run, Step, Table


class _Block:
    """Work for the device is held back, and what prepares it goes first, so that it forms one run."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.needs: dict[int, dict[Number, None]] = {}
        self.tables: list[Table] = []
        self.work: list[Launch | Copy] = []


class StepWriter:
    def __init__(self) -> None:
        self.register_count = 0
        self._block = _Block()
        self._known: ChainMap[Hashable, Number] = ChainMap()
        self._checked: ChainMap[Hashable, None] = ChainMap()

    @contextlib.contextmanager
    def block(self, *, shares_sizes: bool = False) -> Iterator[list[Step]]:
        """Gives a list that has the block's steps at its end. With `shares_sizes`, what follows may use its sizes."""
        outer, self._block = self._block, _Block()
        known, checked = self._known, self._checked
        if not shares_sizes:
            self._known, self._checked = known.new_child(), checked.new_child()
        yield self._block.steps
        self.end_run()
        self._block, self._known, self._checked = outer, known, checked

    def end_run(self) -> None:
        block = self._block
        block.steps += [Reserve(buffer, tuple(needed)) for buffer, needed in block.needs.items()]
        block.steps += block.tables
        if block.work:
            block.steps.append(Run(tuple(block.work)))
        block.needs, block.tables, block.work = {}, [], []

    def add(self, step: Step) -> None:
        """A step that comes after all the work so far."""
        self.end_run()
        self._block.steps.append(step)

    def add_work(self, work: Launch | Copy) -> None:
        self._block.work.append(work)

    def add_table(self, table: Table) -> None:
        self._block.tables.append(table)

    def check(self, step: Require | Limit, condition: Hashable) -> None:
        """Unless the same condition has been checked."""
        if condition not in self._checked:
            self._checked[condition] = None
            self._block.steps.append(step)

    def reserve(self, buffer: int, nbytes: Number) -> None:
        self._block.needs.setdefault(buffer, {})[nbytes] = None

    def register(self) -> Register:
        self.register_count += 1
        return Register(self.register_count - 1)

    def define(self, symbol: Size) -> Register:
        """The register of a symbol that a call or a step gives a value."""
        self._known[str(symbol)] = register = self.register()
        return register

    def assign(self, values: dict[Register, Number]) -> None:
        """All at once, since one may be the old value of another."""
        copies = {register: self.register() for register in values}
        for register, value in values.items():
            self.add(Compute(copies[register], "+", value, 0))
        for register, copy in copies.items():
            self.add(Compute(register, "+", copy, 0))

    def named(self, size: Size) -> Size:
        """A symbol for a size that is not negative. What is computed from it in turn then stays small."""
        number = self.number(size)
        if isinstance(number, int):
            return number
        symbol = sizes.symbol(f"%{number.index}", extent=2**63)
        self._known[str(symbol)] = number
        return symbol

    def number(self, size: Size) -> Number:
        if isinstance(size, int):
            return size
        if size.text not in self._known:
            terms = [self._term(coefficient, atoms) for coefficient, atoms in size.terms]
            self._known[size.text] = functools.reduce(functools.partial(self._compute, "+"), terms)
        return self._known[size.text]

    def _term(self, coefficient: int, atoms: tuple[Atom, ...]) -> Number:
        factors: list[Number] = [*map(self._atom, atoms), *[coefficient] * (coefficient != 1 or not atoms)]
        return functools.reduce(functools.partial(self._compute, "*"), factors)

    def _atom(self, atom: Atom) -> Number:
        if atom.text in self._known:
            return self._known[atom.text]
        if not isinstance(atom, Call):
            raise IrtoolError(f"nothing gives the size {atom.text} a value")
        return self._compute(atom.operator, self.number(atom.left), self.number(atom.right))

    def _compute(self, operator: str, left: Number, right: Number) -> Number:
        key = operator, left, right
        if key not in self._known:
            self._known[key] = result = self.register()
            self._block.steps.append(Compute(result, operator, left, right))
        return self._known[key]
