"""How large an input may be. Each limit is far above what real models need; docs/formats.md lists them."""

import math
from collections.abc import Sequence

from .errors import IrtoolError

MOST_FILE_BYTES = 1 << 30  # of a program, not of its weights
MOST_OPS = 1_000_000
MOST_NESTED_BLOCKS = 64
MOST_NESTED_LOOPS = 8  # each level doubles the time that it takes to find what the loops carry
MOST_TENSOR_BYTES = 1 << 40
MOST_AXES = 32
MOST_UNROLLED = 4096
MOST_LOD_LEVELS = 16
MOST_RANKS = 1 << 20
MOST_SIZE_TERMS = 4096
MOST_DIGITS = 40


def check_limit(count: int, limit: int, subject: str, unit: str) -> None:
    if count > limit:
        raise IrtoolError(f"{subject} has {count:,} {unit}, and irtool's limit is {limit:,}")


def unrolled(count: int, unit: str) -> int:
    """A count from the program, for each of which an op builds ops or results of its own."""
    check_limit(count, MOST_UNROLLED, "the op", unit)
    return count


def check_tensor(subject: str, shape: Sequence[object], itemsize: int) -> None:
    """A size that is unknown or zero counts as 1."""
    check_limit(len(shape), MOST_AXES, subject, "axes")
    known = math.prod([size for size in shape if isinstance(size, int) and size > 0])
    check_limit(known * itemsize, MOST_TENSOR_BYTES, subject, "bytes")
