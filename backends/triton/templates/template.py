"""What a template is, what it reports about the kernel that it wrote, and one use of that kernel in a program."""

import functools
import importlib
import pkgutil
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import attrs

from ....ir.core import Op
from ....ir.opdef import OpDef
from ....ir.sizes import Size
from ...runtime.kernel import Axis, Kernel, Scratch, Tiles, Work
from .emitter import Emitter


@attrs.frozen
class Launch:
    """There is an extent for each axis. `Kernel` explains the fields that it shares.

    With a `batch_width`, the kernel can join a batch, where a program takes that much of a row at a time.
    """

    axes: tuple[Axis, ...]
    extents: tuple[Size, ...]
    candidates: tuple[Tiles, ...]
    also_timed: tuple[Tiles, ...] = ()
    work: Work = attrs.field(factory=Work)
    scratch: tuple[Scratch, ...] = ()
    split_programs: int = 0
    accumulates: bool = False
    batch_width: int | None = None


@attrs.frozen
class KernelCall:
    """`faults` are the place and the cause for each flag that the kernel can raise.

    A member of a batch has the batch's kernel, and its pointers go into the table from `table_offset` on.
    """

    kernel: Kernel
    sizes: tuple[Size, ...]
    extents: tuple[Size, ...]
    faults: tuple[tuple[str, str], ...]
    batch_width: int | None = None
    table_offset: int | None = None
    is_launched: bool = True  # of a batch, only the last member is


# Writes the kernel of a region, given the region's anchors.
Template: TypeAlias = Callable[[Emitter, Sequence[Op]], Launch]
_Anchor: TypeAlias = OpDef[..., Any] | None
_TEMPLATES: dict[_Anchor, Template] = {}


def template(*anchors: _Anchor) -> Callable[[Template], Template]:
    """Make a function the template for regions with one of these anchors. `None` stands for those that have none."""

    def register(function: Template) -> Template:
        _TEMPLATES.update(dict.fromkeys(anchors, function))
        return function

    return register


@functools.cache
def templates() -> dict[_Anchor, Template]:
    for module in pkgutil.iter_modules(importlib.import_module(str(__package__)).__path__):
        importlib.import_module(f"{__package__}.{module.name}")
    return _TEMPLATES
