"""Makes a dense copy of a strided tensor on the GPU. The kernel is PTX, which the driver compiles by itself."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ....ir.errors import IrtoolError
from ..dlpack import Borrowed
from ..kernel import cdiv
from .launching import Arguments, GpuSink

if TYPE_CHECKING:
    from .device import Gpu

_AXES, _THREADS = 32, 256
_PARAMETERS = ["target", "source", "count", "itemsize", *(f"{a}{n}" for n in range(_AXES) for a in ("size", "step"))]
# One axis, from the last: move along it by the element's position, and keep what is left for the axes before it.
_AXIS = """
    setp.eq.u64 done, rest, 0;
    @done bra COPY;
    ld.param.u64 size, [gather_size{axis}];
    ld.param.u64 step, [gather_step{axis}];
    rem.u64 position, rest, size;
    div.u64 rest, rest, size;
    mad.lo.u64 from, position, step, from;"""
PTX = f""".version 7.0
.target sm_80
.address_size 64
.visible .entry gather({", ".join(f".param .u64 gather_{name}" for name in _PARAMETERS)})
{{
    .reg .pred done;
    .reg .u32 block, thread, byte;
    .reg .u64 element, count, rest, size, step, position, from, to, left;
    mov.u32 block, %ctaid.x;
    mov.u32 thread, %tid.x;
    cvt.u64.u32 element, thread;
    mad.wide.u32 element, block, {_THREADS}, element;
    ld.param.u64 count, [gather_count];
    setp.ge.u64 done, element, count;
    @done bra END;
    ld.param.u64 left, [gather_itemsize];
    ld.param.u64 to, [gather_target];
    mad.lo.u64 to, element, left, to;
    ld.param.u64 from, [gather_source];
    mov.u64 rest, element;{"".join(_AXIS.format(axis=axis) for axis in range(_AXES))}
COPY:
    ld.global.u8 byte, [from];
    st.global.u8 [to], byte;
    add.u64 from, from, 1;
    add.u64 to, to, 1;
    sub.u64 left, left, 1;
    setp.eq.u64 done, left, 0;
    @!done bra COPY;
END:
    ret;
}}
"""


class Gatherer:
    def __init__(self, gpu: Gpu) -> None:
        self._gpu = gpu
        self._arguments = Arguments(len(_PARAMETERS), len(_PARAMETERS))

    def gather(self, sink: GpuSink, target: int, tensor: Borrowed) -> None:
        axes = [(size, stride * tensor.itemsize) for size, stride in zip(tensor.shape, tensor.strides) if size != 1]
        if len(axes) > _AXES:
            raise IrtoolError(f"a strided input may have at most {_AXES} axes")
        padded = axes[::-1] + [(1, 0)] * (_AXES - len(axes))
        count, arguments = tensor.nbytes // tensor.itemsize, self._arguments
        numbers = (number for axis in padded for number in axis)
        arguments.pack_into(arguments.cells, 0, target, tensor.address, count, tensor.itemsize, *numbers)
        handle = self._gpu.load(PTX.encode() + b"\0", "gather")
        sink.kernel(handle, cdiv(count, _THREADS), _THREADS, 0, arguments.address)
