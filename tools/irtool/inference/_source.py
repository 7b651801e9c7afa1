"""The model that a `Config` names, kept so that it can be translated again for other inputs."""

from collections.abc import Mapping
from pathlib import Path

from .._opening import located
from .._plugins import load_installed
from ..ir import IrtoolError, Program
from ..ir.names import divided_variable
from ..ir.rebuild import OpenShapes
from ..translator.declarations import Feeding
from ..translator.files.disk import read_limited
from ..translator.storage import format_of, parse_model
from ._config import Settings

_IN_MEMORY = Path("the model in memory")


class Source:
    """It reads its files once, since an application may delete them as soon as it has its predictor."""

    def __init__(self, settings: Settings) -> None:
        load_installed()
        if settings.buffers is not None:
            self.path, (self._data, params) = _IN_MEMORY, settings.buffers
            self.program = parse_model(self.path, self._data, params)
        elif model := settings.prog_file or settings.model_dir:
            params_file = Path(settings.params_file) if settings.params_file else None
            with located(Path(model), params_file) as (path, archive):
                self.path, self._data = archive or path, read_limited(path)
                self.program = parse_model(path, self._data, params_file)
        else:
            raise IrtoolError("the Config names no model; give it one with set_model or set_model_buffer")
        weights = self.program.weights
        self.program.weights = weights.owned(set(weights))
        self.program.weights.hint = f"none was found beside {self.path}; give Config the weights' file too"

    def input_names(self) -> list[str]:
        """Paddle 3's predictor lists them in the order of their ops, whatever their columns say."""
        if format_of(self.path, self._data) != "json":
            return [name for name in self.program.inputs if not divided_variable(name)[1]]
        from ..translator.pir.declarations import inputs_in_op_order

        return inputs_in_op_order(self._data)

    def translated(self, shapes: OpenShapes, lod_levels: Mapping[str, int]) -> Program:
        """The program with other fixed sizes, or more levels of offsets, than it declares."""
        return parse_model(self.path, self._data, self.program.weights, Feeding(lod_levels, shapes=shapes))
