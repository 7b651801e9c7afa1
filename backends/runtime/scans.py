"""Runs a scan in chunks of steps, each of which replays as one graph.

A chunk's rows are copied to and from staging buffers, so its graph holds no address that depends on which steps it is
doing. Chunks are powers of two, so a few graphs serve every length.
"""

import functools
from collections.abc import Callable, Iterator

from .device import Queue, Sink
from .kernel import POINTER_ALIGNMENT, Integers, cdiv
from .plan import Number, Scan
from .workspace import Workspace

_LONGEST_CHUNK = 64
Work = Callable[[Sink], None]


def run_scan(
    scan: Scan, space: Workspace, queue: Queue, body: Work, replay: Callable[[Integers, Work], None] | None
) -> None:
    """`replay` is given a chunk, and what it depends on apart from the body. Without it, chunks go to the queue."""
    length = space.value(scan.length)
    chunk = _Chunk(scan, space, body, min(length, _LONGEST_CHUNK))
    for first, count in _chunks(length, scan.reverse):
        for rows in scan.reads:
            nbytes, staging = space.value(rows.row_bytes), space.addresses[rows.staging]
            start = space.address(rows.whole) + first * nbytes
            queue.copy_rows(staging, chunk.pitch(rows.row_bytes), start, nbytes, nbytes, count)
        if replay is None:
            chunk.run(count, queue)
        else:
            replay((count, *chunk.places), functools.partial(chunk.run, count))
        for rows in scan.writes:
            nbytes, staging = space.value(rows.row_bytes), space.addresses[rows.staging]
            start = space.address(rows.whole) + first * nbytes
            queue.copy_rows(start, nbytes, staging, chunk.pitch(rows.row_bytes), nbytes, count)


def _chunks(length: int, reverse: bool) -> Iterator[tuple[int, int]]:
    """The first row of each chunk, and how many it has."""
    done = 0
    while done < length:
        count = min(1 << (length - done).bit_length() - 1, _LONGEST_CHUNK)
        yield length - done - count if reverse else done, count
        done += count


class _Chunk:
    def __init__(self, scan: Scan, space: Workspace, body: Work, most_steps: int) -> None:
        self._scan, self._space, self._body = scan, space, body
        self.places: list[int] = []
        for rows in scan.reads + scan.writes:
            self._stage(rows.staging, rows.row_bytes, most_steps)
        for each in scan.carried:
            self.places += space.address(each.state), space.value(each.state.nbytes)
            if each.staging is not None:
                self._stage(each.staging, each.state.nbytes, 2)

    def _stage(self, buffer: int, nbytes: Number, rows: int) -> None:
        self._space.reserve(buffer, rows * self.pitch(nbytes))
        self.places += self._space.addresses[buffer], self.pitch(nbytes)

    def pitch(self, nbytes: Number) -> int:
        """Kernels need each row to be aligned."""
        return cdiv(self._space.value(nbytes), POINTER_ALIGNMENT) * POINTER_ALIGNMENT

    def run(self, count: int, sink: Sink) -> None:
        scan, space, at = self._scan, self._space, self._space.addresses
        current = [space.address(each.state) for each in scan.carried]
        for step in reversed(range(count)) if scan.reverse else range(count):
            for rows in scan.reads + scan.writes:
                at[rows.row] = at[rows.staging] + step * self.pitch(rows.row_bytes)
            for each, address in zip(scan.carried, current):
                at[each.current] = address
                if each.staging is not None:
                    at[each.following] = at[each.staging] + step % 2 * self.pitch(each.state.nbytes)
            self._body(sink)
            current = [at[each.following] for each in scan.carried]
        for each, address in zip(scan.carried, current):
            sink.copy(space.address(each.state), address, space.value(each.state.nbytes))
