"""An `.onnx` file, run by ONNX Runtime with its default settings, as whoever deploys the file would run it."""

import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from .ir import IrtoolError
from .ir.types import Array
from .translator.files.disk import read_head

_ONLY_FATAL = 4  # an error is raised, and need not be logged as well


class OnnxFile:
    def __init__(self, path: Path, threads: int | None = None) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise IrtoolError(f"running an .onnx file needs ONNX Runtime; install irtool[onnx] ({error})") from error
        read_head(path)  # which explains a file that cannot be read
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads or 0, _ONLY_FATAL
        self._path = path
        with self._explaining("load it"):
            self._session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.input_names: list[str] = [each.name for each in self._session.get_inputs()]
        self.output_names: list[str] = [each.name for each in self._session.get_outputs()]

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        with self._explaining("run it"):
            return dict(zip(self.output_names, self._session.run(None, dict(feeds))))

    @contextlib.contextmanager
    def _explaining(self, action: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # its errors have no base of their own
            raise IrtoolError(f"ONNX Runtime cannot {action}: {str(error).strip()}", self._path) from error
