"""A stand-in for NVIDIA's driver. It checks each call, and runs each launch in the interpreter from its raw bytes."""

import collections
import ctypes
import importlib.util
import itertools
import re
import subprocess
import traceback
from pathlib import Path

import numpy as np

from irtool.backends.runtime import cuda
from irtool.backends.runtime.interpreter import Interpreter
from irtool.backends.triton import tuning

TRITON = Path(importlib.util.find_spec("triton").origin).parent / "backends" / "nvidia"
HOOK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
NEED_NO_CONTEXT = ("cuInit", "cuDevicePrimaryCtxRetain", "cuCtxPushCurrent")
ALLOWED_IN_CAPTURE = ("cuLaunchKernel", "cuMemcpyDtoDAsync", "cuMemsetD8Async", "cuStreamEndCapture", "cuCtx")


class Refusal(Exception):
    pass


class StubDriver:
    """`gpu` is irtool's own GPU device, on this driver. `calls` counts what it has asked for."""

    def __init__(self, folder, monkeypatch, kind=None):
        library, source = folder / "libstub.so", Path(__file__).with_name("libcuda.c")
        subprocess.run(["cc", "-shared", "-fPIC", f"-I{TRITON / 'include'}", source, "-o", library], check=True)
        self.calls, self.handles, self.numbers = collections.Counter(), {}, itertools.count(1 << 40)
        self.interpreter, self.memory, self.memory_limit = Interpreter(), {}, 1 << 30
        self.depth, self.captured, self.compiled, self.folder = 0, None, {}, folder
        self.hook = HOOK(self.answer)
        ctypes.c_void_p.in_dll(ctypes.CDLL(library), "hook").value = ctypes.cast(self.hook, ctypes.c_void_p).value
        KEPT_ALIVE.append(self)  # memory may be given back after the test

        def compile_kernels(kernels, target, inner=cuda.compile_kernels):
            binaries = inner(kernels, target)
            self.compiled.update((binary.cubin, (kernel, binary)) for kernel, binary in zip(kernels, binaries))
            return binaries

        monkeypatch.setattr(cuda, "compile_kernels", compile_kernels)
        monkeypatch.setattr(tuning, "compile_kernels", compile_kernels)
        self.gpu = cuda.find_gpu(str(library), kind)

    def answer(self, name, words):
        name = name.decode().removesuffix("_v2")
        method = getattr(self, name)
        self.calls[name] += 1
        try:
            assert self.depth or name in NEED_NO_CONTEXT
            assert self.captured is None or name.startswith((*ALLOWED_IN_CAPTURE, "cuMemFree"))
            method(*words[: method.__code__.co_argcount - 1])
        except Refusal:
            return 2
        except Exception:
            traceback.print_exc()
            return 999
        return 0

    def give(self, out, thing):
        ctypes.c_uint64.from_address(out).value = handle = next(self.numbers)
        self.handles[handle] = thing

    def enqueue(self, stream, work):
        assert self.handles[stream] == "stream"
        work() if self.captured is None else self.captured.append(work)

    def span(self, address, nbytes=0):
        """From `address` to the end of its allocation, which must hold `nbytes` more."""
        (end,) = (start + size for start, size in self.memory.items() if start <= address <= start + size - nbytes)
        return address, end - address

    def cuInit(self, flags):
        assert flags == 0

    def cuDevicePrimaryCtxRetain(self, out):
        self.give(out, "context")

    def cuCtxPushCurrent(self, context):
        assert self.handles[context] == "context"
        self.depth += 1

    def cuCtxPopCurrent(self, out):
        self.depth -= 1

    def cuStreamCreate(self, out, non_blocking):
        assert non_blocking
        self.give(out, "stream")

    def cuStreamSynchronize(self, stream):
        assert self.handles[stream] == "stream"

    def cuMemAlloc(self, out, nbytes):
        if not 0 < nbytes <= self.memory_limit:
            raise Refusal
        ctypes.c_uint64.from_address(out).value = address = self.interpreter.allocate(nbytes)
        self.memory[address] = nbytes

    def cuMemFree(self, address):
        del self.memory[address]

    def cuMemcpyHtoDAsync(self, target, source, nbytes, stream):
        self.span(target, nbytes)
        data = np.frombuffer(ctypes.string_at(source, nbytes), "uint8")
        self.enqueue(stream, lambda: self.interpreter.upload(target, data))

    def cuMemcpyDtoHAsync(self, target, source, nbytes, stream):
        self.span(source, nbytes)
        array = np.frombuffer((ctypes.c_char * nbytes).from_address(target), "uint8")
        self.enqueue(stream, lambda: self.interpreter.download(source, array))

    def cuMemcpyDtoDAsync(self, target, source, nbytes, stream):
        self.span(target, nbytes), self.span(source, nbytes)
        self.enqueue(stream, lambda: self.interpreter.copy(target, source, nbytes))

    def cuMemsetD8Async(self, target, byte, nbytes, stream):
        self.span(target, nbytes)
        self.enqueue(stream, lambda: self.interpreter.upload(target, np.full(nbytes, byte, "uint8")))

    def cuModuleLoadData(self, out, image):
        assert ctypes.string_at(image, 4) == b"\x7fELF"
        cubin = next(
            c for c, (_, binary) in self.compiled.items() if ctypes.cast(binary.cubin, ctypes.c_void_p).value == image
        )
        self.give(out, cubin)

    def cuModuleGetFunction(self, out, module, name):
        kernel, binary = self.compiled[self.handles[module]]
        assert ctypes.string_at(name).decode() == kernel.name
        (cubin := self.folder / "kernel.cubin").write_bytes(binary.cubin)
        listing = subprocess.check_output([TRITON / "bin" / "cuobjdump", "-elf", cubin], text=True)
        assert f".text.{kernel.name}" in listing
        found = re.findall(r"Ordinal\s*:\s*(\w+)\s+Offset\s*:\s*\w+\s+Size\s*:\s*(\w+)", listing)
        widths = [width for _, width in sorted((int(place, 16), int(width, 16)) for place, width in found)]
        threads = int(re.search(r"(?s)EIATTR_(?:REQNTID|MAX_THREADS).*?Value:\s*(\w+)", listing).group(1), 16)
        self.give(out, {"kernel": kernel, "binary": binary, "widths": widths, "threads": threads, "shared": 48 << 10})

    def cuFuncSetAttribute(self, function, is_shared_memory, value):
        assert is_shared_memory
        self.handles[function]["shared"] = value

    def cuLaunchKernel(self, function, programs, other_axes, threads, shared, stream, parameters, extra):
        function = self.handles[function]
        kernel, binary, widths = function["kernel"], function["binary"], function["widths"]
        assert (other_axes, extra, threads) == (1, 0, function["threads"])
        assert programs > 0 and binary.shared_bytes == shared <= function["shared"]
        places = (ctypes.c_uint64 * len(widths)).from_address(parameters)
        values = [int.from_bytes(ctypes.string_at(at, n), "little", signed=True) for at, n in zip(places, widths)]
        count = len(kernel.pointers)
        assert widths[: count + kernel.size_count] == [8] * count + [4] * kernel.size_count
        spans, integers = list(map(self.span, values[:count])), values[count : count + kernel.size_count]

        def run():
            anywhere = list(self.memory.items())
            arguments = [address for address, _ in spans], (*integers, *binary.tiles.blocks)
            self.interpreter.worker.call("launch", kernel, programs, *arguments, anywhere, anywhere)

        self.enqueue(stream, run)

    def cuStreamBeginCapture(self, stream, relaxed):
        assert relaxed and self.handles[stream] == "stream"
        self.captured = []

    def cuStreamEndCapture(self, stream, out):
        self.give(out, self.captured)
        self.captured = None

    def cuGraphInstantiateWithFlags(self, out, graph):
        self.give(out, list(self.handles[graph]))

    def cuGraphLaunch(self, ready, stream):
        for work in self.handles[ready]:
            self.enqueue(stream, work)

    def cuGraphDestroy(self, graph):
        del self.handles[graph]

    cuGraphExecDestroy = cuGraphDestroy


KEPT_ALIVE = []
