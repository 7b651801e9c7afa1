"""The files of a model, in each format that irtool writes."""

from pathlib import Path
from typing import Any

import attrs

from .ir import IrtoolError, Program
from .translator.files.outputs import Content
from .translator.storage import ir_files

MODEL_FORMATS = ("ir", "json", "pdmodel", "onnx")


@attrs.frozen
class Spelling:
    """The choices that Paddle's formats leave open."""

    json_version: int | None = None
    plain_ops: bool = False

    def check(self, format: str) -> None:
        if self.json_version is not None and format != "json":
            raise IrtoolError("a JSON version applies only to a .json for Paddle 3")
        if self.plain_ops and format not in ("json", "pdmodel"):
            raise IrtoolError("plain ops apply only to Paddle's formats, .json and .pdmodel")

    def keywords(self) -> dict[str, Any]:
        return {} if self == Spelling() else attrs.asdict(self)


def model_files(program: Program, path: Path, format: str, spelling: Spelling) -> dict[Path, Content]:
    spelling.check(format)
    if format == "ir":
        return ir_files(program, path)
    if format == "onnx":
        from .translator.onnx.files import onnx_files

        return onnx_files(program, path)
    from .translator.exporting import paddle_files

    return paddle_files(program, path, format, **spelling.keywords())


def model_content(program: Program, format: str, spelling: Spelling) -> Content:
    """For standard output, which has no place beside it for the weights of Paddle's formats."""
    if format == "onnx":
        (content,) = model_files(program, Path("/dev/stdout"), format, spelling).values()
        return content
    from .translator.exporting import exported, program_content

    return program_content(exported(program, format, **spelling.keywords())[0], format)
