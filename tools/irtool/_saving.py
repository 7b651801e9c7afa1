"""The files of a model, in each format that irtool writes."""

from pathlib import Path

import attrs

from .ir import IrtoolError, Program
from .translator.files.outputs import Content
from .translator.storage import ir_files

MODEL_FORMATS = ("ir", "json", "pdmodel", "onnx")


@attrs.frozen
class Spelling:
    """The choices that Paddle 3's format leaves open."""

    json_version: int | None = None
    plain_ops: bool = False

    def check(self, format: str) -> None:
        if format != "json" and self != Spelling():
            setting = "plain ops" if self.json_version is None else "a JSON version"
            raise IrtoolError(f"{setting} can be chosen only for Paddle 3's .json")


def model_files(program: Program, path: Path, format: str, spelling: Spelling) -> dict[Path, Content]:
    spelling.check(format)
    if format == "ir":
        return ir_files(program, path)
    if format == "onnx":
        from .translator.onnx.files import onnx_files

        return onnx_files(program, path)
    from .translator.exporting import paddle_files

    return paddle_files(program, path, format, json_version=spelling.json_version, plain_ops=spelling.plain_ops)


def model_content(program: Program, format: str, spelling: Spelling) -> Content:
    """For standard output, which has no place beside it for the weights of Paddle's formats."""
    if format == "onnx":
        (content,) = model_files(program, Path("/dev/stdout"), format, spelling).values()
        return content
    from .translator.exporting import exported, program_content

    data, _ = exported(program, format, json_version=spelling.json_version, plain_ops=spelling.plain_ops)
    return program_content(data, format)
