"""Replays the runs that come again with the same sizes and addresses."""

import collections
from collections.abc import Callable, Hashable

from .device import Queue, Sink
from .kernel import Integers

_KEPT = 64  # for each run of a plan


class Graphs:
    """Without `replays`, it does the work anew each time."""

    def __init__(self, queue: Queue, replays: bool = True) -> None:
        self._queue, self._kept = queue, _KEPT if replays else 0
        self._seen: dict[Hashable, dict[Integers, Callable[[], None] | None]] = collections.defaultdict(dict)

    def run(self, name: Hashable, key: Integers, work: Callable[[Sink], None]) -> None:
        """`key` has all that `work` depends on. Recording waits for its second coming, since many never come again."""
        seen = self._seen[name]
        if key in seen:
            seen[key] = replay = seen.pop(key) or self._queue.record(work)  # it goes last, as the latest used
            replay()
            return
        work(self._queue)
        seen[key] = None
        if len(seen) > self._kept:
            del seen[next(iter(seen))]

    def forget(self) -> None:
        """A graph must not outlive memory that it names."""
        for seen in self._seen.values():
            seen.update(dict.fromkeys(seen))
