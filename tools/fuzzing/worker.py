"""Runs in Paddle's interpreter, and carries out each request. It also suits Paddle 1.8 on Python 3.7.

Many kernels crash or hang on odd input, so a forked child does the work and is replaced when it dies.
"""

from __future__ import annotations

import importlib
import io
import os
import resource
import signal
import sys
import zlib  # noqa: F401 (loaded after Paddle, it binds to Paddle's own copy of the library and crashes)
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import paddle

_SECONDS_PER_CASE = 3
_MOST_BYTES = 8 << 30
base = importlib.import_module("paddle.fluid" if paddle.__version__.startswith("1.") else "paddle.base")


def _pack(array: Any) -> bytes:
    file = io.BytesIO()
    np.save(file, np.array(array))
    return file.getvalue()


def _declare(block: Any, tensors: dict[str, Any]) -> dict[str, Any]:
    """Make a variable for each tensor, and give the feeds."""
    feeds = {}
    for name, (data, levels, is_constant) in tensors.items():
        array = np.load(io.BytesIO(data))
        variable = block.create_var(name=name, shape=array.shape, dtype=array.dtype, lod_level=len(levels))
        variable.stop_gradient = is_constant or array.dtype.kind not in "fc"
        if is_constant:
            kind = array.dtype.name.replace("float", "fp")
            attributes = {
                "shape": list(array.shape),
                "dtype": int(variable.dtype),
                f"{kind}_values": array.ravel().tolist(),
            }
            block.append_op(type="assign_value", outputs={"Out": variable}, attrs=attributes)
        else:
            feeds[name] = base.core.LoDTensor()
            feeds[name].set(array, base.CPUPlace())
            feeds[name].set_lod(levels)
    return feeds


def _reply(names: list[str], results: list[Any]) -> dict[str, Any]:
    if any(not each._is_initialized() and each.shape() == [0] for each in results):
        return {"refusal": "it left an output unset"}
    return {"results": {name: (_pack(each), each.lod()) for name, each in zip(names, results)}}


def run_op(request: dict[str, Any]) -> dict[str, Any]:
    program, fetches = base.Program(), request["fetches"]
    block = program.global_block()
    feeds = _declare(block, request["tensors"])
    inputs = {slot: [block.var(name) for name in names] for slot, names in request["inputs"].items()}
    outputs = {
        slot: [
            block.var(name) if block.has_var(name) else block.create_var(name=name, dtype="float32") for name in names
        ]
        for slot, names in request["outputs"].items()
    }
    op = block.append_op(type=request["type"], inputs=inputs, outputs=outputs, attrs=request["attributes"])
    if request["attributes"].get("use_mkldnn"):  # some ops need it, but do not declare it
        op.desc._set_bool_attr("use_mkldnn", True)
    if request["seeds"]:
        sources = [block.var(name) for name in feeds if not block.var(name).stop_gradient]
        feeds.update(_declare(block, request["seeds"]))
        fetches = fetches + _add_backward_ops(program, sources, list(request["seeds"]))
    desc = base.core.ProgramDesc(program.desc)  # a run may add ops
    results = base.Executor(base.CPUPlace()).run(program, feeds, fetches, scope=base.core.Scope(), return_numpy=False)
    for name, result in zip(fetches, results):
        if result._is_initialized():
            desc.block(0).find_var(name.encode()).set_dtype(result._dtype())  # some ops do not infer it
    return {"program": desc.serialize_to_string(), **_reply(fetches, results)}


def _add_backward_ops(program: Any, sources: list[Any], seeds: list[str]) -> list[str]:
    """Gives the names of the gradients. The seed of an output is named `OUTPUT seed`."""
    block = program.global_block()
    targets = [block.var(seed.split()[0]) for seed in seeds]
    for target, seed in zip(targets, seeds):
        target.desc.set_shape(block.var(seed).shape)  # these may have been left to the run
        target.desc.set_dtype(block.var(seed).dtype)
    with base.program_guard(program):
        found = base.gradients(targets, sources, [block.var(seed) for seed in seeds])
    return [gradient.name for gradient in found if gradient is not None]


def run_saved(request: dict[str, Any]) -> dict[str, Any]:
    arrays = {name: np.load(io.BytesIO(data)) for name, (data, _, _) in request["tensors"].items()}
    with paddle.static.scope_guard(paddle.static.Scope()):
        executor = base.Executor(base.CPUPlace())
        program, names, fetches = paddle.static.load_inference_model(request["prefix"], executor)
        results = executor.run(program, {name: arrays[name] for name in names}, fetches, return_numpy=False)
    return _reply(request["fetches"], results)


def convert(request: dict[str, Any]) -> dict[str, Any]:
    with open(request["model"], "rb") as file:
        program = paddle.pir.translate_to_pir(base.core.ProgramDesc(file.read()))
    base.core.serialize_pir_program(program, request["prefix"] + ".json", True, False, True)
    return {}


_TASKS = {task.__name__: task for task in (run_op, run_saved, convert)}


def _serve(channel: Any) -> None:
    while True:
        number, request = channel.recv()
        signal.alarm(_SECONDS_PER_CASE)
        if request is None:
            return
        try:
            reply = _TASKS[request["task"]](request)
        except Exception as error:
            reply = {"refusal": str(error)}
        signal.alarm(0)
        channel.send((number, reply))


def main(channel: Any) -> None:
    getattr(paddle, "enable_static", lambda: None)()
    resource.setrlimit(resource.RLIMIT_AS, (_MOST_BYTES, _MOST_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    kernels = base.core._get_all_register_op_kernels()
    types = [proto.type for proto in base.framework.get_all_op_protos() if kernels.get(proto.type)]
    channel.send((paddle.__version__, types, [type for type in types if base.core.has_non_empty_grad_op_maker(type)]))
    while True:
        child = os.fork()
        if not child:
            for fatal in signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGBUS:
                signal.signal(fatal, signal.SIG_DFL)  # Paddle's own handler is slow, and can deadlock
            try:
                _serve(channel)
            finally:
                os._exit(0)
        os.waitpid(child, 0)
        channel.send((None, None))  # fails, and so ends this process, once the fuzzer has gone


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
