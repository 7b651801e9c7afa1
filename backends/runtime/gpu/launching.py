"""Launches kernels, on a stream or as the nodes of a graph."""

from __future__ import annotations

import ctypes
import struct
from typing import Any, Protocol

from ..device import Sink
from ..kernel import Binary, Integers, Kernel
from .driver import call, cu

_LARGEST_PITCH = 1 << 30
_FIRST_WITH_EDGE_DATA = 12, 3
_PROGRAMMATIC_PORT = 1  # it opens when each block of a kernel has let its dependents start, or has ended
# CUDA 13 dropped the version that takes no edge data, and gave its name to the one that does.
_ADD_EDGES = cu.cuGraphAddDependencies if cu.CUDA_VERSION >= 13000 else cu.cuGraphAddDependencies_v2


class GpuSink(Sink, Protocol):
    def kernel(self, handle: Any, programs: int, threads: int, shared_bytes: int, arguments: int) -> None: ...

    def overlapping_kernel(self, handle: Any, programs: int, config: Any, arguments: int) -> None:
        """It may start before the previous kernel has ended, so it must wait for that one itself."""


class Arguments:
    """A kernel's argument block, built once and filled for each launch, since the driver copies it.

    Each argument has 8 bytes, of which a 32-bit one takes the first 4. Those after the first `filled` stay zero.
    """

    def __init__(self, count: int, filled: int) -> None:
        self.cells = (ctypes.c_int64 * count)()
        self._places = (ctypes.c_void_p * count)(*(ctypes.addressof(self.cells) + 8 * at for at in range(count)))
        self.address = ctypes.addressof(self._places)
        self.pack_into = struct.Struct(f"<{filled}q").pack_into


def _overlapping_config(binary: Binary) -> Any:
    """All of a launch's configuration but its stream and its number of programs."""
    attribute = cu.CUlaunchAttribute()
    attribute.id = cu.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION
    attribute.value.programmaticStreamSerializationAllowed = 1
    config = cu.CUlaunchConfig()
    config.gridDimY, config.gridDimZ = 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = binary.threads, 1, 1
    config.sharedMemBytes = binary.shared_bytes
    config.attrs, config.numAttrs = [attribute], 1
    return config


class GpuFunction:
    def __init__(self, kernel: Kernel, binary: Binary, handle: Any) -> None:
        self.binary, self._kernel, self._handle = binary, kernel, handle
        self._count_tiles = kernel.tile_counter(binary.tiles)
        self._arguments = Arguments(binary.parameters, len(kernel.pointers) + kernel.size_count)
        self._config = _overlapping_config(binary) if binary.overlaps else None

    def launch(self, sink: GpuSink, pointers: Integers, lengths: Integers, sizes: Integers, extents: Integers) -> None:
        kernel, binary, arguments = self._kernel, self.binary, self._arguments
        programs = self._count_tiles(extents)
        if kernel.split_programs:
            parts = kernel.parts(programs, extents[-1], binary.tiles)
            programs, sizes = programs * parts, (*sizes, parts)
        if kernel.accumulates:
            sink.zero(pointers[kernel.reads], lengths[kernel.reads])
        if not programs:
            return
        arguments.pack_into(arguments.cells, 0, *pointers[: len(kernel.pointers)], *sizes)
        if binary.overlaps:
            sink.overlapping_kernel(self._handle, programs, self._config, arguments.address)
        else:
            sink.kernel(self._handle, programs, binary.threads, binary.shared_bytes, arguments.address)


def copy_of_rows(target: int, target_pitch: int, source: int, source_pitch: int, nbytes: int, rows: int) -> Any:
    """As a copy in three dimensions, since CUDA allows one in two only the pitches that it chose itself."""
    copy = cu.CUDA_MEMCPY3D()
    copy.srcMemoryType = copy.dstMemoryType = cu.CUmemorytype.CU_MEMORYTYPE_DEVICE
    copy.srcDevice, copy.srcPitch, copy.srcHeight = source, source_pitch, rows
    copy.dstDevice, copy.dstPitch, copy.dstHeight = target, target_pitch, rows
    copy.WidthInBytes, copy.Height, copy.Depth = nbytes, rows, 1
    return copy


def _kernel_node(handle: Any, programs: int, threads: int, shared_bytes: int, arguments: int) -> Any:
    node = cu.CUDA_KERNEL_NODE_PARAMS()
    node.func, node.sharedMemBytes, node.kernelParams = handle, shared_bytes, arguments
    node.gridDimX, node.gridDimY, node.gridDimZ = programs, 1, 1
    node.blockDimX, node.blockDimY, node.blockDimZ = threads, 1, 1
    return node


def _programmatic_edge() -> Any:
    edge = cu.CUgraphEdgeData()
    edge.from_port = _PROGRAMMATIC_PORT
    edge.type = int(cu.CUgraphDependencyType.CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC)
    return edge


class GraphBuilder:
    """A sink that chains its work into a graph.

    Capturing a stream would do the same, but while it lasts no thread of the process may wait for the whole GPU.
    """

    def __init__(self, graph: Any, context: Any, cuda: tuple[int, int]) -> None:
        self._graph, self._context = graph, context
        self._has_edge_data = cuda >= _FIRST_WITH_EDGE_DATA
        self._last: list[Any] = []
        self._last_is_kernel = False

    def _add(self, function: Any, *arguments: Any) -> None:
        self._last = [call(function, self._graph, self._last or None, len(self._last), *arguments)]
        self._last_is_kernel = function is cu.cuGraphAddKernelNode

    def kernel(self, handle: Any, programs: int, threads: int, shared_bytes: int, arguments: int) -> None:
        self._add(cu.cuGraphAddKernelNode, _kernel_node(handle, programs, threads, shared_bytes, arguments))

    def overlapping_kernel(self, handle: Any, programs: int, config: Any, arguments: int) -> None:
        node = _kernel_node(handle, programs, config.blockDimX, config.sharedMemBytes, arguments)
        if self._has_edge_data and self._last_is_kernel:  # CUDA allows a programmatic edge only between kernels
            added = [call(cu.cuGraphAddKernelNode, self._graph, None, 0, node)]
            call(_ADD_EDGES, self._graph, self._last, added, [_programmatic_edge()], 1)
            self._last = added
        else:
            self._add(cu.cuGraphAddKernelNode, node)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        for start in range(0, nbytes, _LARGEST_PITCH):
            part = min(nbytes - start, _LARGEST_PITCH)
            node = copy_of_rows(target + start, part, source + start, part, part, 1)
            self._add(cu.cuGraphAddMemcpyNode, node, self._context)

    def zero(self, address: int, nbytes: int) -> None:
        if nbytes:
            node = cu.CUDA_MEMSET_NODE_PARAMS()
            node.dst, node.value, node.elementSize = address, 0, 1
            node.width, node.height = nbytes, 1
            self._add(cu.cuGraphAddMemsetNode, node, self._context)
