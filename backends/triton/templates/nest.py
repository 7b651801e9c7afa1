"""What a template reports about the loops that it wrote."""

import attrs

from ....ir.sizes import Size
from ...runtime.kernel import Template, Tiles


@attrs.frozen
class Nest:
    template: Template
    extents: tuple[Size, ...]
    candidates: tuple[Tiles, ...]
    whole_rows: bool = False
    on_tensor_cores: bool = False
    accumulates: bool = False
    can_split: bool = False
