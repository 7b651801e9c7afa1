"""irtool's side of a measurement: the public call, with inputs and results on the device."""

from collections.abc import Callable, Mapping

import numpy as np

import irtool
from irtool.backends.runtime.choosing import open_gpu
from irtool.backends.runtime.gpu.driver import call, cu
from irtool.ir import DType, Program, TensorType, Value, parameter, pd, set_parameter
from irtool.ir.rebuild import types_of
from irtool.passes import run_passes
from irtool.training import initialize

from .. import models
from .measurement import Measurement
from .workloads import DGC_MOMENTUM, DGC_RATE, DGC_SPARSITY, WORKLOADS, Feeds, Shape, dgc_gradient

Tensors = dict[str, irtool.DeviceTensor]
_DEFAULT_STREAM = 0  # torch's too


def _causal_attention(q: Value, k: Value, v: Value) -> Value:
    length, width = (int(str(size)) for size in q.shape[-2:])
    mask = pd.triu(pd.full((length, length), -np.inf), diagonal=1)
    scores = pd.matmul(q, k, transpose_y=True) * width**-0.5
    return pd.matmul(pd.softmax(scores + mask), v)


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "causal_attention": _causal_attention,
    "product": pd.matmul,
    "identity": lambda x: x,
    "scale_and_gelu": lambda x: pd.gelu(pd.scale(x, 2, bias=1)),
    "softmax": pd.softmax,
    "layer_norm": lambda x: pd.layer_norm(x, None, None),
}


def _dgc_step(is_small: bool) -> Program:
    """One rank's update, selection, encoding, decoding and descent. Nothing is sent."""
    gradient = dgc_gradient(is_small)

    def step() -> dict[str, Value]:
        u, v, w, g = (parameter(name, TensorType(DType.f32, gradient.shape)) for name in "uvwg")
        u, v, _, total, _, _ = pd.dgc(
            u, v, g, None, pd.full((1,), 0), pd.full((1,), 1),
            m=DGC_MOMENTUM, use_nesterov=False, sparsity=[DGC_SPARSITY], rampup_step=1.0,
        )  # fmt: skip
        for value, name in zip((u, v, w - total * DGC_RATE), "uvw"):
            set_parameter(value, name)
        return {}

    program = Program.build({}, step)
    run_passes(program, "lower-dgc{ranks=1}")
    for name in "uvwg":
        program.weights[name] = gradient
    return program


def _gpt_step() -> Program:
    """A model and not a `Trainer`, whose inputs would come from the host. It too keeps the variables that it writes."""
    program = irtool.load(models.PROGRAMS / "gpt.pdmodel", fetch=["mean_0.tmp_0"])
    for name, array in initialize(irtool.load(models.PROGRAMS / "gpt_startup.pdmodel"), seed=0).items():
        program.weights[name] = array
    return program


def program_of(network: str, shapes: Mapping[str, Shape], is_small: bool) -> Program:
    if network in _FUNCTIONS:
        types = {name: TensorType(DType.f32, shape) for name, shape in shapes.items()}
        return Program.build(types, lambda *inputs: {"y": _FUNCTIONS[network](*inputs)})
    if network == "dgc":
        return _dgc_step(is_small)
    return _gpt_step() if network == "gpt" else models.load(network)


class Irtool:
    def __init__(self, measurement: Measurement) -> None:
        workload = WORKLOADS[measurement.workload]
        shapes = workload.small if measurement.is_small else workload.shapes
        program = program_of(workload.network, shapes, measurement.is_small)
        self._model = irtool.build(
            program,
            "triton",
            device="cuda",
            shapes=None if workload.sizes_change else shapes,
            precision=measurement.precision,
            autotune=measurement.autotune,
            without=[measurement.without] if measurement.without else [],
        )
        self._gpu = open_gpu("cuda")
        if program.inputs:
            types = types_of(program)
            identity = Program.build(types, lambda *inputs: dict(zip(types, inputs)))
            self._upload = irtool.build(identity, "triton", device="cuda")

    def place(self, feeds: Feeds) -> Tensors:
        return self._upload(feeds, on_device=True) if feeds else {}

    def call(self, inputs: Tensors) -> Tensors:
        return self._model(inputs, on_device=True, stream=_DEFAULT_STREAM)

    def wait(self) -> None:
        with self._gpu.current():
            call(cu.cuCtxSynchronize)

    def is_finite(self, results: Tensors) -> bool:
        return all(np.isfinite(tensor.numpy()).all() for tensor in results.values())
