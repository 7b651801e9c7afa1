"""Matrix products. A thin one, such as a convolution with few channels makes, is cut up so as to stay on one thread.

More threads gain little on it. And if another process is using a core, each call waits for a thread that is not
running, which makes a training step many times slower.
"""

import math
from typing import Any

import numpy as np

from ...ir import prim
from ...ir.types import Array
from .memory import empty
from .reference import KERNELS, widened

_ON_ONE_THREAD = (1 << 19) - 1  # the most multiplications for which OpenBLAS starts no second thread
_THIN = 8192  # elements of the smallest matrix; with more, the pieces would be too short to be fast


def matmul(x: Array, y: Array) -> Any:
    if math.prod(y.shape[:-2]) != 1:
        return KERNELS[prim.matmul](x, y)
    rows = widened(x).reshape(math.prod(x.shape[:-1]), x.shape[-1])  # one matrix, not one for each batch
    columns = widened(y).reshape(y.shape[-2:]).T
    return _product(rows, columns).reshape(*x.shape[:-1], y.shape[-2])


def _product(a: Array, b: Array) -> Array:
    (height, depth), width = a.shape, b.shape[1]
    result = empty((height, width), a.dtype)
    if height * depth * width > _ON_ONE_THREAD:
        if depth * width <= _THIN:
            return _in_bands(a, b, result)
        if height * width <= _THIN:
            return _in_partial_sums(a, b, result)
    np.matmul(a, b, out=result)
    return result


def _in_bands(a: Array, b: Array, result: Array) -> Array:
    band = _ON_ONE_THREAD // b.size
    whole = len(a) - len(a) % band
    np.matmul(a[:whole].reshape(-1, band, len(b)), b, out=result[:whole].reshape(-1, band, b.shape[1]))
    np.matmul(a[whole:], b, out=result[whole:])
    return result


def _in_partial_sums(a: Array, b: Array, result: Array) -> Array:
    length = _ON_ONE_THREAD // result.size
    whole = len(b) - len(b) % length
    terms = a[:, :whole].reshape(len(a), -1, length).swapaxes(0, 1) @ b[:whole].reshape(-1, length, b.shape[1])
    np.add.reduce(terms, 0, result.dtype, out=result)
    result += a[:, whole:] @ b[whole:]
    return result
