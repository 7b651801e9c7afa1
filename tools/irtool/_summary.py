"""The outline of a model as a record for scripts, and as text for people."""

import textwrap
from typing import Any

from ._outline import Outline, Types
from .ir.errors import printable


def summary(outline: Outline) -> dict[str, Any]:
    """docs/cli.md lists the keys."""
    types = [type for type in outline.parameters.values() if type is not None and type.is_static]
    is_known = len(types) == len(outline.parameters)
    return {
        "file": str(outline.path),
        "inputs": _tensors(outline.inputs),
        "outputs": _tensors(outline.outputs),
        "parameters": {
            "tensors": len(outline.parameters),
            "elements": sum(type.numel for type in types) if is_known else None,
            "bytes": sum(type.nbytes for type in types) if is_known else None,
            "with_values": len(outline.with_values.intersection(outline.parameters)),
            "problem": outline.weights_problem,
        },
        "ops": outline.op_counts,
        "unsupported": dict(outline.unsupported),
        "supported": outline.problem is None,
        "problem": outline.problem,
    }


def _tensors(types: Types) -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "dtype": type and type.dtype.value,
            "shape": type and [size if isinstance(size, int) else str(size) for size in type.shape],
        }
        for name, type in types.items()
    ]


def summary_text(outline: Outline) -> str:
    stored, counts = summary(outline)["parameters"], outline.op_counts
    size = "of a size that the program does not give"
    if stored["bytes"] is not None:
        size = f"{stored['elements']:,} elements, {stored['bytes']:,} bytes"
    # A no-break space keeps each count with its type.
    listed = ", ".join(f"{printable(type)}\xa0{count}" for type, count in counts.items())
    sections = {
        "file": [str(outline.path)],
        "inputs": [f"{name}: {type or '?'}" for name, type in outline.inputs.items()],
        "outputs": [f"{name}: {type or '?'}" for name, type in outline.outputs.items()],
        "parameters": [f"{stored['tensors']} tensors, {size}"],
        "weights": [outline.weights_problem or f"found for {stored['with_values']} of {stored['tensors']}"],
        "ops": [
            f"{sum(counts.values())} of {len(counts)} types",
            *(line.replace("\xa0", " ") for line in textwrap.wrap(listed, 88)),
        ],
        "supported": [f"no: {outline.problem}" if outline.problem else "yes"],
    }
    return "".join(
        f"{'' if place else title:12}{printable(line)}\n"
        for title, lines in sections.items()
        for place, line in enumerate(lines or ["none"])
    )
