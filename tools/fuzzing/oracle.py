"""A live Paddle, in a process of its own."""

import io
import itertools
import multiprocessing
import os
import pickle
import subprocess
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from .cases import Array, Case, Tensor


@attrs.frozen
class Answer:
    """What Paddle computed, and the program that it built for that, if any, without feed and fetch ops."""

    program: bytes
    results: dict[str, Array]


class Oracle:
    def __init__(self, python: Path) -> None:
        self._channel, theirs = multiprocessing.Pipe()
        self._numbers = itertools.count()
        self._process = subprocess.Popen(
            [python, Path(__file__).with_name("worker.py"), str(theirs.fileno())],
            pass_fds=[theirs.fileno()],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"OMP_NUM_THREADS": "1", "PYTHONSAFEPATH": "1"},
        )
        theirs.close()
        try:
            self.version, self.op_types, self.differentiable_types = self._channel.recv()
        except EOFError:
            raise OSError(f"{python} cannot import paddle") from None

    def close(self) -> None:
        self._channel.close()
        self._process.wait()

    def restart(self) -> None:
        """Leave behind any memory that an earlier kernel damaged."""
        self._ask(None)

    def run(self, case: Case, seeds: dict[str, Tensor] | None = None) -> Answer | str:
        """The answer, or why there is none. With the gradients of some outputs, it has those of the inputs too."""
        request = attrs.asdict(case, recurse=False) | {"known": None}
        return self._answer("run_op", request | {"tensors": _packed(case.tensors), "seeds": _packed(seeds or {})})

    def run_saved(self, model: Path, case: Case) -> Answer | str:
        """Run a file on the inputs of a case. Its outputs stand for the case's, in order."""
        request = {"prefix": str(model.with_suffix("")), "tensors": _packed(case.fed), "fetches": case.fetches}
        return self._answer("run_saved", request)

    def convert(self, model: Path, target: Path) -> Answer | str:
        """Have Paddle 3's own translator turn a .pdmodel into a .json."""
        return self._answer("convert", {"model": str(model), "prefix": str(target.with_suffix(""))})

    def _answer(self, task: str, request: dict[str, Any]) -> Answer | str:
        reply = self._ask(request | {"task": task})
        if reply is None or "refusal" in reply:
            return "it crashed" if reply is None else str(reply["refusal"])
        results = {}
        for name, (data, levels) in reply.get("results", {}).items():
            results[name] = np.load(io.BytesIO(data))
            results |= offsets(name, levels)
        return Answer(reply.get("program", b""), results)

    def _ask(self, request: dict[str, Any] | None) -> Any:
        number = next(self._numbers)
        self._channel.send_bytes(pickle.dumps((number, request), protocol=4))
        while True:  # a crash just after one answer is charged to the next case, whose answer then comes late
            answered, reply = self._channel.recv()
            if answered in (number, None):
                return reply


def offsets(name: str, levels: list[list[int]]) -> dict[str, Array]:
    return {name + ".lod" * (len(levels) - place): np.array(level, "int64") for place, level in enumerate(levels)}


def _packed(tensors: dict[str, Tensor]) -> dict[str, Any]:
    return {name: (_pack(each.array), each.levels, each.is_constant) for name, each in tensors.items()}


def _pack(array: Array) -> bytes:
    file = io.BytesIO()
    np.save(file, array)
    return file.getvalue()
