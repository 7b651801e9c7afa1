"""Kernels that are written out whole, for ops that the backend claims. Nothing is fused into them."""

import hashlib
import textwrap
from collections.abc import Mapping, Sequence

from ....ir.types import DType
from ...runtime.kernel import Axis, Kernel, Tiles, block_names


def whole_kernel(
    title: str,
    body: str,
    axes: tuple[Axis, ...],
    candidates: Sequence[Tiles],
    *,
    reads: Mapping[str, DType],
    writes: Mapping[str, DType],
    rereads: int = 0,
    sizes: Sequence[str],
) -> Kernel:
    """`rereads` counts the last of `writes`, which it reads too."""
    pointers = {**reads, **writes}
    parameters = [*pointers, *sizes, *(f"{name}: tl.constexpr" for name in block_names(axes))]
    text = f"({', '.join(parameters)}):\n{textwrap.indent(textwrap.dedent(body).strip(), '    ')}\n"
    digest = hashlib.sha256(repr((text, pointers, candidates)).encode()).hexdigest()[:10]
    name = f"{title}_{digest}"
    source = f"@triton.jit\ndef {name}{text}"
    return Kernel(name, source, axes, tuple(pointers.values()), len(sizes), tuple(candidates), len(reads), rereads)


def filled(template: str, **parts: object) -> str:
    """A part of several lines takes the indentation of its place."""
    lines = []
    for line in template.splitlines():
        indent = line[: len(line) - len(line.lstrip())]
        lines.append(textwrap.indent(line.strip().format(**parts).strip(), indent))
    return "\n".join(lines)
