"""What the executor needs of the thing that runs kernels."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol, TypeAlias

import attrs

from ...ir.types import Array
from .kernel import Kernel, Tiles

ALIGNMENT = 256
POINTER_ALIGNMENT = 16  # what compiled kernels take for granted
Span: TypeAlias = tuple[int, int]  # an address and a number of bytes


@attrs.frozen
class Launch:
    """`writes` are the kernel's outputs and, if it has any, its fault flags. A batch first reads its table."""

    kernel: Kernel
    reads: tuple[Span, ...]
    writes: tuple[Span, ...]
    sizes: tuple[int, ...]
    extents: tuple[int, ...]
    scratch: tuple[Span, ...] = ()

    @property
    def pointers(self) -> list[int]:
        return [address for address, _ in (*self.reads, *self.writes, *self.scratch)][: len(self.kernel.pointers)]

    def integers(self, tiles: Tiles) -> tuple[int, ...]:
        return (*self.sizes, self.kernel.parts(self.extents, tiles)) if self.kernel.can_split else self.sizes


class Device(Protocol):
    """Does its work in the order in which it is asked. `download` waits for all of it."""

    description: str

    def load(self, kernels: Sequence[Kernel]) -> None: ...
    def allocate(self, nbytes: int) -> int: ...
    def free(self, address: int) -> None: ...
    def upload(self, address: int, array: Array) -> None: ...
    def download(self, address: int, array: Array) -> None: ...
    def copy(self, target: int, source: int, nbytes: int) -> None: ...
    def launch(self, launch: Launch) -> None: ...
    def capture(self, launches: Sequence[Launch]) -> Callable[[], None]: ...
    def lent_to(self, torch: Any, spans: Sequence[Span]) -> AbstractContextManager[list[Any]]:
        """Each span as a torch tensor of bytes. What torch does to them comes in order with the rest."""
