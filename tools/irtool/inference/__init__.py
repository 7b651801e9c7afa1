"""A stand-in for `paddle.inference`: an application that imports this in its place needs no Paddle."""

from ._config import Config
from ._enums import DataType, PlaceType, PrecisionType, get_num_bytes_of_data_type
from ._predictor import Predictor, PredictorPool, create_predictor
from ._tensors import Tensor
from ._toolkit import convert_to_mixed_precision, get_trt_compile_version, get_trt_runtime_version, get_version

__all__ = [
    "Config",
    "DataType",
    "PlaceType",
    "PrecisionType",
    "Predictor",
    "PredictorPool",
    "Tensor",
    "convert_to_mixed_precision",
    "create_predictor",
    "get_num_bytes_of_data_type",
    "get_trt_compile_version",
    "get_trt_runtime_version",
    "get_version",
]
