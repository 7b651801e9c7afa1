"""What a template reports about the loops that it wrote, and one use of the kernel in a program."""

import attrs

from ....ir.sizes import Size
from ...runtime.kernel import Kernel, Template, Tiles


@attrs.frozen
class Nest:
    template: Template
    extents: tuple[Size, ...]
    candidates: tuple[Tiles, ...]
    whole_rows: bool = False
    on_tensor_cores: bool = False
    accumulates: bool = False
    can_split: bool = False


@attrs.frozen
class KernelCall:
    """`faults` are the place and the cause for each flag that the kernel can raise.

    A member of a batch has the batch's kernel, and its pointers go into the table from `table_offset` on.
    """

    kernel: Kernel
    sizes: tuple[Size, ...]
    extents: tuple[Size, ...]
    faults: tuple[tuple[str, str], ...]
    table_offset: int | None = None
    is_launched: bool = True  # of a batch, only the last member is
