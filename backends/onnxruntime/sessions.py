"""One part of a program, loaded into ONNX Runtime."""

from collections.abc import Sequence

import numpy as np
import onnxruntime

from ...ir.program import Program
from ...ir.types import Array
from ...translator.onnx.emitter import embed, emit, is_small, refer_to

_ONLY_FATAL_ERRORS = 4  # the others are raised too
_SLOWER_FUSIONS = ["SkipLayerNormFusion"]  # an addition and LayerNormalization take a quarter of its time


class EngineError(Exception):
    """ONNX Runtime stopped. Its own exceptions share no base but `Exception`."""


class Session:
    def __init__(self, part: Program, threads: int) -> None:
        model, constants = emit(part)
        # Weights are handed over as arrays, which spares a copy and protobuf's limit of 2 GB.
        large = {name: np.ascontiguousarray(array) for name, array in constants.items() if not is_small(array)}
        for name, array in constants.items():
            if name in large:
                refer_to(model, name, array, "memory", 0)
            else:
                embed(model, name, array)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.log_severity_level = _ONLY_FATAL_ERRORS
        # A thread that spins after its run takes the core from NumPy, from the next part, or from the application.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        weights = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in large.values()]
        options.add_external_initializers(list(large), weights)
        self._inputs = list(part.inputs)
        try:
            self._session = onnxruntime.InferenceSession(
                model.SerializeToString(), options, ["CPUExecutionProvider"], disabled_optimizers=_SLOWER_FUSIONS
            )
        except Exception as error:
            raise EngineError(str(error)) from error
        self._session.disable_fallback()

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        feeds = {name: np.asarray(array, order="C") for name, array in zip(self._inputs, inputs)}
        try:
            results: list[Array] = self._session.run(None, feeds)
        except Exception as error:
            raise EngineError(str(error)) from error
        return results
