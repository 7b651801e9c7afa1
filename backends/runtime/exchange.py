"""Runs a collective on device memory."""

import itertools
from collections.abc import Sequence

import attrs

from ...ir import prim
from ...ir.core import Op
from .collectives import world
from .device import POINTER_ALIGNMENT, Device
from .memory import Buffer, Pool


def exchange(op: Op, inputs: Sequence[Buffer], device: Device, pool: Pool) -> list[Buffer]:
    count, first = len(world().members(op["groups"])), inputs[0]
    if op.definition is prim.all_gather:
        if count == 1 or not first.span[1]:
            return [attrs.evolve(first, shape=(count, *first.shape))]
        memory = pool.take(count * first.span[1])
        results = [Buffer(memory, memory.address, (count, *first.shape), first.dtype)]
        spans = [first.span, results[0].span]
    else:
        lengths = (-(-each.span[1] // POINTER_ALIGNMENT) * POINTER_ALIGNMENT for each in inputs)
        *starts, total = itertools.accumulate(lengths, initial=0)
        if count == 1 or not total:
            return list(inputs)
        memory = pool.take(total)
        results = [attrs.evolve(x, memory=memory, address=memory.address + start) for x, start in zip(inputs, starts)]
        for source, target in zip(inputs, results):
            if source.span[1]:
                device.copy(target.address, *source.span)
        spans = [(memory.address, total)]
    torch = world().torch
    with device.lent_to(torch, spans) as tensors:
        typed = [tensor.view(getattr(torch, first.dtype.value)) for tensor in tensors]
        world().exchange(op, typed[0], typed[-1])
    return results
