"""Estimates how long a kernel takes, from a GPU's published rates.

Nothing here has been fitted to timings. It is for ranking choices, and for `irtool bench` where there is no GPU.
"""

import math
from collections.abc import Sequence

import attrs

from ....ir.core import Op
from ....ir.types import HALVES, DType
from ...runtime.kernel import Integers, Tiles, Work, cdiv, next_power_of_two, split_parts
from ..options import Options
from ..target import Target
from .products import multiplied
from .tile_rules import SMALLEST_DOT
from .widening import stored_dtype

_LAUNCH_SECONDS = 2e-6
# These are in clocks, or for each clock, of one multiprocessor.
_LATENCY, _STEP_OVERHEAD = 600, 40
_CACHE_BYTES, _SHARED_BYTES, _LANES = 48, 128, 128
_INSTRUCTIONS_PER_TAP, _INSTRUCTIONS_PER_RESULT, _INSTRUCTIONS_PER_SCORE = 3, 6, 12
_REGISTERS, _THREADS, _REGISTERS_BESIDE_TILES = 65536, 2048, 48
_TALLEST_TILE, _SECTOR_BYTES, _WIDEST_LOAD = 128, 32, 16
_CONFLICTS_PER_ELEMENT = 0.75  # of a float32 tile that is turned on its way to wgmma, as the simulator counts them
_WARPGROUP_ROWS, _SHARE_WITHOUT_WARPGROUPS = 64, 0.6  # where there is wgmma, mma.sync gets this share of the peak


@attrs.frozen
class Unit:
    """`slowdown` is against 16-bit tensor cores, and `passes` how many products of tiles make one."""

    itemsize: int
    slowdown: int
    passes: int = 1


@attrs.frozen
class _Loop:
    """What one program does. `step` and `ending` are in clocks."""

    steps: int
    step: float
    stages: int
    ending: float


_TENSOR_UNITS = {"f16": Unit(2, 1), "bf16": Unit(2, 1), "tf32": Unit(4, 2), "tf32x3": Unit(4, 2, passes=3)}
_UNITS_OF_PRECISIONS = {"fp32": "tf32x3", "tf32": "tf32", "fp16": "f16", "bf16": "bf16"}


def fastest_unit(dtype: DType, options: Options) -> str:
    """What may multiply tensors of this dtype: a kind of tensor core, or "plain" arithmetic."""
    if dtype is not DType.f32:
        return dtype.name if dtype in HALVES else "plain"
    return _UNITS_OF_PRECISIONS[options.precision]


def unit_of(op: Op, options: Options) -> str:
    """Where the pass `half-precision` has run, a product whose operands it did not round is to stay in float32."""
    unit = fastest_unit(op.result.dtype, options)
    if op.result.dtype is DType.f32 and options.half is not None:
        return unit if all(stored_dtype(x) is options.half for x in multiplied(op)) else "tf32x3"
    return unit


def itemsize_of(unit: str) -> int:
    return _TENSOR_UNITS[unit].itemsize


def _peak_flops(target: Target, unit: str) -> float:
    """For the whole GPU, in a second."""
    return _flops_per_clock(target, unit) * target.multiprocessors * target.rates.hertz


def _flops_per_clock(target: Target, unit: str) -> float:
    if unit not in _TENSOR_UNITS:
        return 2 * _LANES
    return target.rates.half_flops / (_TENSOR_UNITS[unit].slowdown * _TENSOR_UNITS[unit].passes)


def roofline_seconds(target: Target, unit: str, flops: float, nbytes: float) -> float:
    """No kernel that has to fetch its data from memory is faster."""
    return max(flops / _peak_flops(target, unit), nbytes / target.bandwidth)


def streaming_seconds(target: Target, flops: float, nbytes: float, programs: int) -> float:
    """For a kernel that is no product: the roofline, on as many multiprocessors as it has programs for."""
    busy = max(min(programs, target.multiprocessors), 1)
    clocks = max(flops / 2 * _INSTRUCTIONS_PER_TAP / _LANES, nbytes / _CACHE_BYTES) / busy
    return _overlapped(target, 2 * _LATENCY + clocks, nbytes)


def product_seconds(
    target: Target, work: Work, tiles: Tiles, extents: Sequence[int], is_split: bool, nbytes: float | None = None
) -> float:
    """A padded tile costs as much as a full one. `nbytes` is all that the kernel moves, where that is known."""
    batch, rows, columns, depth = extents
    m, n, k = tiles.blocks
    itemsize = itemsize_of(work.unit)
    tile_count = batch * cdiv(rows, m) * cdiv(columns, n)
    parts = split_parts(target.split_programs if is_split else 0, tile_count, depth, tiles)
    steps = cdiv(depth, parts * k)
    # What is padding is masked, and so is not fetched.
    fetched = (rows / cdiv(rows, m) + columns / cdiv(columns, n)) * min(k, depth) * itemsize
    step = _step_clocks(target, work, tiles, fetched)
    ending = m * n * (itemsize / _CACHE_BYTES + _INSTRUCTIONS_PER_RESULT / _LANES)
    joining = 0.0 if parts == 1 else 3 * _LATENCY + (parts + 1) * m * n * DType.f32.itemsize / _CACHE_BYTES
    resident = _resident_programs(target, tiles, registers(work, tiles), shared_bytes(work, tiles.blocks, tiles.stages))
    clocks = _busiest_clocks(target, tile_count * parts, resident, _Loop(steps, step, tiles.stages, ending)) + joining
    if nbytes is None:
        nbytes = batch * (rows * depth * work.footprint + columns * depth + rows * columns) * itemsize
    return _overlapped(target, clocks, nbytes)


def attention_seconds(
    target: Target, work: Work, tiles: Tiles, extents: Sequence[int], nbytes: float | None = None
) -> float:
    """Each step is two products and a softmax. No block of keys is taken to be skipped."""
    batch, queries, keys = extents
    m, n = tiles.blocks
    head, itemsize = _head_width(work), itemsize_of(work.unit)
    rows = max(m, SMALLEST_DOT * tiles.warps)  # warps divide the queries, and any that are left over repeat the work
    products = (attrs.evolve(tiles, blocks=blocks) for blocks in ((rows, n, head), (rows, head, n)))
    step = sum(_step_clocks(target, work, each, n * head * itemsize) for each in products)
    step += rows * n * _INSTRUCTIONS_PER_SCORE / _LANES
    ending = 2 * m * head * itemsize / _CACHE_BYTES
    resident = _resident_programs(target, tiles, *attention_needs(work, tiles))
    loop = _Loop(cdiv(keys, n), step, tiles.stages, ending)
    clocks = _busiest_clocks(target, batch * cdiv(queries, m), resident, loop)
    if nbytes is None:
        nbytes = 2 * batch * (queries + keys) * head * itemsize
    return _overlapped(target, clocks, nbytes)


def attention_needs(work: Work, tiles: Tiles) -> tuple[int, int]:
    """Registers for each thread, and bytes of shared memory."""
    m, n = tiles.blocks
    head, unit = _head_width(work), _TENSOR_UNITS[work.unit]
    held = m * (n + head) * unit.itemsize // 2
    if unit.passes > 1:
        held += 2 * (m + n) * head
    staged = (m + 2 * n * tiles.stages) * head * unit.itemsize
    return held // (32 * tiles.warps) + _REGISTERS_BESIDE_TILES, staged


def _head_width(work: Work) -> int:
    """Attention takes two flops for each element of a key, and two for each of a value."""
    return max(next_power_of_two(math.ceil(work.flops / 4)), SMALLEST_DOT)


def gains_by_transposing(target: Target, unit: str, batch: int, rows: int, columns: int, depth: int) -> bool:
    """Whether a kernel that transposes a right side takes less time than the bank conflicts that it spares."""
    if not target.has_warpgroups or unit not in ("tf32", "tf32x3"):
        return False
    elements = batch * columns * depth
    clocks = cdiv(rows, _TALLEST_TILE) * elements * _CONFLICTS_PER_ELEMENT / target.multiprocessors
    nbytes = elements * (_SECTOR_BYTES + DType.f32.itemsize)  # it uses one element of each sector that it asks for
    return clocks / target.rates.hertz > streaming_seconds(target, 0, nbytes, elements // _LANES)


def _busiest_clocks(target: Target, programs: int, resident: int, loop: _Loop) -> float:
    """The busiest multiprocessor sets the time, so a partial wave costs a whole one."""
    # Loads run `stages - 1` steps ahead. With one stage, each step waits for its own.
    waiting_step = max(loop.step, _LATENCY / (loop.stages - 1)) if loop.stages > 1 else loop.step + _LATENCY
    alone = 2 * _LATENCY + loop.steps * waiting_step + loop.ending
    own = cdiv(programs, target.multiprocessors)
    return max(own * (loop.steps * loop.step + loop.ending), cdiv(own, resident) * alone)


def _overlapped(target: Target, clocks: float, nbytes: float) -> float:
    """Computing and moving memory overlap, but not perfectly."""
    return _LAUNCH_SECONDS + math.hypot(clocks / target.rates.hertz, nbytes / target.bandwidth)


def _step_clocks(target: Target, work: Work, tiles: Tiles, fetched_bytes: float) -> float:
    m, n, k = tiles.blocks
    unit = _TENSOR_UNITS[work.unit]
    multiplying = 2 * m * n * k / _flops_per_clock(target, work.unit)
    if target.has_warpgroups and m >= _WARPGROUP_ROWS:
        reread = m // _WARPGROUP_ROWS * (_WARPGROUP_ROWS + n)
    else:
        reread = 2 * math.isqrt(m * n * tiles.warps)
        multiplying /= _SHARE_WITHOUT_WARPGROUPS if target.has_warpgroups else 1
    written = m + n + 2 * _staged_taps(work, tiles.stages) * m
    sharing = (written + reread * unit.passes) * k * unit.itemsize / _SHARED_BYTES
    fetching = fetched_bytes / _CACHE_BYTES
    # A thread takes as long over a narrow load as over the widest.
    filtered = max(m * k, 32 * tiles.warps * _WIDEST_LOAD // unit.itemsize)
    filtering = work.taps * filtered * _INSTRUCTIONS_PER_TAP / _LANES
    return max(multiplying, sharing, fetching) + filtering + _STEP_OVERHEAD


def _resident_programs(target: Target, tiles: Tiles, registers_each: int, shared: int) -> int:
    threads = 32 * tiles.warps
    return max(min(_REGISTERS // (threads * registers_each), target.shared_bytes // shared, _THREADS // threads), 1)


def registers(work: Work, tiles: Tiles) -> int:
    """For each thread: its share of the sums, and of the operands where they go through registers."""
    m, n, k = tiles.blocks
    held = m * n
    if work.unit == "tf32":
        held += m * k
    if work.unit == "tf32x3":
        held += m * n + 2 * (m + n) * k
    if work.taps:
        held += 6 * m * k
    if work.taps and tiles.stages == 1:  # a pipeline would copy the right side straight to shared memory
        held += n * k
    return held // (32 * tiles.warps) + _REGISTERS_BESIDE_TILES


def shared_bytes(work: Work, blocks: Integers, stages: int) -> int:
    m, n, k = blocks
    return stages * (_staged_taps(work, stages) * (m + 1) + m + n) * k * itemsize_of(work.unit)


def _staged_taps(work: Work, stages: int) -> int:
    """In a pipeline, each tap of a prologue goes through shared memory too."""
    return work.taps if stages > 1 else 0
