"""Runs in Paddle's interpreter, and answers each request by running one op. It also suits Paddle 1.8 on Python 3.7.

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


def _run(request: dict[str, Any]) -> dict[str, Any]:
    program, feeds = base.Program(), {}
    block = program.global_block()
    for name, (data, levels, is_constant) in request["tensors"].items():
        array = np.load(io.BytesIO(data))
        variable = block.create_var(name=name, shape=array.shape, dtype=array.dtype, lod_level=len(levels))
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
    inputs = {slot: [block.var(name) for name in names] for slot, names in request["inputs"].items()}
    outputs = {
        slot: [
            block.var(name) if block.has_var(name) else block.create_var(name=name, dtype="float32") for name in names
        ]
        for slot, names in request["outputs"].items()
    }
    block.append_op(type=request["type"], inputs=inputs, outputs=outputs, attrs=request["attributes"])
    data = program.desc.serialize_to_string()
    executor = base.Executor(base.CPUPlace())
    results = executor.run(program, feeds, request["fetches"], scope=base.core.Scope(), return_numpy=False)
    if any(not each._is_initialized() and each.shape() == [0] for each in results):
        return {"refusal": "it left an output unset"}
    return {"program": data, "results": [(_pack(each), each.lod()) for each in results]}


def _serve(channel: Any) -> None:
    while True:
        number, request = channel.recv()
        signal.alarm(_SECONDS_PER_CASE)
        if request is None:
            return
        try:
            reply = _run(request)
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
    channel.send((paddle.__version__, types))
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
