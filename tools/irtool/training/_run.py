"""Takes a trainer through a file of batches. However the run ends, the steps that it finished are saved."""

import collections
import itertools
import signal
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs

from ..backends.ranks.meetings import Meetings, is_about_another_rank
from ..backends.runtime.collectives import world
from ..ir import IrtoolError
from ..ir.blame import describe
from ..ir.types import Array
from ..translator.files.checkpoints import FINAL
from ._batches import Batches
from ._checkpoints import write_run
from ._matching import listed
from ._signals import deferred_signals
from ._trainer import Trainer


@attrs.frozen
class Stop:
    """Why a run ended early, and the status to exit with."""

    message: str
    status: int = 1


@attrs.frozen
class Output:
    """`carried` are variables of the state that the program does not have, and `sources` the files not to replace.

    `is_written` says whether this rank writes it.
    """

    path: Path
    is_written: bool
    sources: Sequence[Path]
    fetched: dict[str, Array]
    carried: dict[str, Array]


class Run:
    """`saved` is the last step that the output already has, if the run is resumed."""

    def __init__(self, trainer: Trainer, batches: Batches, output: Output, saved: int | None) -> None:
        self._trainer, self._batches, self._output = trainer, batches, output
        self._finished = self._saved = saved
        self._meetings = Meetings()
        self._watch = trainer._nan_watch()
        self._undo: Callable[[], None] = lambda: None

    def take(self, steps: Sequence[int], save_every: int | None) -> Stop | None:
        from tqdm import tqdm

        if world().size > 1:  # now, since a rank that fails in the first step can only hang up on a connection
            world().connect(world().everyone, "gloo")
        stop = None
        is_hidden = None if world().rank == 0 else True  # None leaves it to whether there is a terminal
        with deferred_signals() as signals, tqdm(steps, unit="step", disable=is_hidden, file=sys.stderr) as shown:
            for count, step in enumerate(shown, 1):
                stop = self._advance(step, signals, is_last=count == len(steps))
                if stop or count == len(steps) or (save_every and count % save_every == 0):
                    stop = self._save(stop)
                if stop:
                    break
        return stop

    def _advance(self, step: int, signals: Sequence[int], is_last: bool) -> Stop | None:
        """Either every rank finishes the step, or every rank takes it back."""
        results, fault = self._attempt(step)
        if fault:
            world().disconnect()
        reports = self._meetings.hold((fault, list(signals)))
        faults = [each for each, _ in reports if each] or list(filter(None, [self._meetings.loss]))
        if faults:
            world().disconnect()
            self._undo()
            return Stop(f"error: step {step}: {min(faults, key=is_about_another_rank)}")
        self._finished = step
        label = self._batches.labels[step]
        self._output.fetched.update({f"{label}/{name}": array for name, array in results.items()})
        received = [number for _, numbers in reports for number in numbers]
        if received and not is_last:
            return Stop(f"stopped by {signal.Signals(received[0]).name}", 128 + received[0])
        return None

    def _attempt(self, step: int) -> tuple[dict[str, Array], str | None]:
        """The results of a step on this rank, or what went wrong."""
        self._undo, start = lambda: None, time.monotonic()
        try:
            feeds = self._batches.feeds(step)
            self._undo = self._trainer._undoer(feeds)
            results = self._trainer.step(feeds)
            spoiled = self._watch.spoiled()
        except IrtoolError as error:
            has_waited = time.monotonic() - start >= world().timeout.total_seconds()
            if has_waited and is_about_another_rank(str(error)):
                self._meetings.loss = str(error)  # a meeting would wait as long again
            return {}, str(error)
        except MemoryError as error:
            return {}, f"out of memory ({error})"
        except Exception as error:  # a fault in a plug-in, or in irtool, must not cost the finished steps either
            return {}, describe(error)
        return results, f"it put NaN or infinity in {listed(spoiled)}" if spoiled else None

    def _save(self, stop: Stop | None) -> Stop | None:
        """Write what is finished. If the run ends early, for this or for an earlier reason, say what is kept."""
        path = self._output.path
        can_gather = not self._meetings.loss or self._trainer._layout.is_whole
        problem = self._write(path) if self._finished != self._saved and can_gather else None
        if problem:
            cause = f"{stop.message}; {problem}" if stop else f"error: {problem}"
            return Stop(f"{cause}\n{self._rescue()}")
        if can_gather:
            self._saved = self._finished
        if stop is None:
            return None
        kept = f"{path} has the run up to step {self._saved}; --resume goes on from there"
        return attrs.evolve(stop, message=f"{stop.message}\n{'nothing was saved' if self._saved is None else kept}")

    def _rescue(self) -> str:
        """The output's disk may have filled up, or its folder be gone."""
        import tempfile

        try:
            folder = tempfile.mkdtemp(prefix="irtool-") if self._output.is_written else ""
        except OSError:
            folder = None
        folders = self._meetings.hold(folder)
        spare = Path(folder or folders[0] or "", "run.npz")
        if None in folders or self._write(spare):
            return "the output is as it was"
        return f"the run up to step {self._finished} is in {spare} instead; move it to the output's place to --resume"

    def _write(self, path: Path) -> str | None:
        """Every rank helps to gather the variables, waits until they are written, and learns what went wrong."""
        assert self._finished is not None
        variables = itertools.chain(self._output.carried.items(), self._trainer._variables())
        arrays = itertools.chain(self._output.fetched.items(), ((FINAL + name, array) for name, array in variables))
        problem = None
        if self._output.is_written:
            try:
                write_run(arrays, self._batches.progress(self._finished), path, self._output.sources)
            except IrtoolError as error:
                if is_about_another_rank(str(error)):
                    raise
                problem = str(error)
        collections.deque(arrays, maxlen=0)
        return next(filter(None, self._meetings.hold(problem)), None)
