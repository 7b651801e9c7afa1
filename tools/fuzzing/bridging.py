"""The check that a model keeps its results as irtool moves it between Paddle 2 and Paddle 3, both live."""

import re
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import attrs

import irtool
from irtool.ir import Program

from . import forward
from .cases import Case
from .compare import (
    DIFFERENT,
    EQUAL,
    REFUSED_BY_PADDLE,
    UNSTABLE,
    Results,
    Verdict,
    failure,
    known,
    mismatch,
    model_file,
    results_of,
    translated,
)
from .oracle import Answer, Oracle

REFUSED_BY_IRTOOL = "refused by irtool"
_CANNOT_RUN = "Paddle cannot run it"
_NAMES_A_GAP = re.compile("unsupported op types|cannot be exported|not supported")
# Rows of docs/differences.md.
GUESSED, EMPTY, DEQUANTISED = "a guess about a size", "an empty tensor in a converted model", "dequantising in Paddle 3"
NO_RESIDUALS = "no residuals in a batch"


def judge(case: Case, paddle2: Oracle, paddle3: Oracle) -> Iterator[tuple[str, Verdict]]:
    """A verdict for each leg of the journey that the case reaches."""
    if any(tensor.levels for tensor in case.tensors.values()):
        return  # Paddle 3 has no sequences
    answer = paddle2.run(case)
    if isinstance(answer, str):
        yield "export", Verdict(REFUSED_BY_PADDLE, answer)
        return
    right = _without_offsets(forward.right_results(case, answer, paddle2))
    with tempfile.TemporaryDirectory() as folder:
        journey = _Journey(case, answer, right, Path(folder), paddle2, paddle3)
        yield "export", journey.export()
        yield from journey.import_and_return()


@attrs.frozen
class _Journey:
    """`original` is what Paddle 2 gave. It differs from `right` only in a known case."""

    case: Case
    original: Answer
    right: Results
    folder: Path
    paddle2: Oracle
    paddle3: Oracle

    @property
    def is_fed_nothing(self) -> bool:
        return any(not tensor.array.size for tensor in self.case.fed.values())

    def export(self) -> Verdict:
        is_symbolic = zlib.crc32(self.original.program) % 2 == 0
        verdict = self._export(is_symbolic)
        if is_symbolic and verdict.name == DIFFERENT and (self.is_fed_nothing or self._stops_at_a_guess(verdict)):
            pinned = self._export(is_symbolic=False)
            verdict = known(EMPTY if self.is_fed_nothing else GUESSED) if pinned.name == EQUAL else pinned
        if verdict.name == DIFFERENT and not forward.is_repeatable(self.case, self.original, self.paddle2):
            return Verdict(UNSTABLE, verdict.detail)
        return verdict

    def _stops_at_a_guess(self, verdict: Verdict) -> bool:
        """Paddle may fail in an op that the guess was for before it reaches the assert, so irtool looks too."""
        if "AssertOp must be true" in verdict.detail:
            return True
        if not verdict.detail.startswith(_CANNOT_RUN):
            return False
        try:
            results_of(irtool.load(self.folder / "exported.json"), self.case)
        except irtool.IrtoolError as error:
            return "an assertion of the program is false" in str(error)
        return False

    def _export(self, is_symbolic: bool) -> Verdict:
        try:
            program = translated(self.case, self.original.program, is_symbolic)
        except Exception as error:
            return failure(error)
        accepted = [self.right, self.original.results]
        if self.case.type == "top_k" and self.case.known:  # it is written as its successor, with that op's ties
            successor = self.paddle2.run(attrs.evolve(self.case, type="top_k_v2"))
            accepted += [successor.results] if isinstance(successor, Answer) else []
        return self._write_and_run(program, "exported.json", self.paddle3, *accepted)

    def import_and_return(self) -> Iterator[tuple[str, Verdict]]:
        """Paddle 3's own translator only supplies a program of its ops. What they compute there is then the truth."""
        legacy, native = self.folder / "legacy.pdmodel", self.folder / "native.json"
        legacy.write_bytes(model_file(self.case, self.original.program, symbolic=False))
        answer = self.paddle3.convert(legacy, native)
        answer = answer if isinstance(answer, str) else self.paddle3.run_saved(native, self.case)
        if isinstance(answer, str):
            yield "import", Verdict(REFUSED_BY_PADDLE, answer)
            return
        try:
            program = irtool.load(native)
            results = dict(zip(self.case.fetches, results_of(program, self.case).values()))
        except Exception as error:
            yield "import", _refusal(error)
            return
        theirs = _without_offsets(answer.results)
        verdict = self._compare_import(results, theirs, native)
        yield "import", verdict
        if verdict.name == EQUAL:
            yield "way back", self._write_and_run(program, "back.pdmodel", self.paddle2, theirs)

    def _compare_import(self, ours: Results, theirs: Results, native: Path) -> Verdict:
        found = mismatch(ours, theirs)
        if not found:
            return Verdict(EQUAL)
        if not mismatch(ours, self.right):
            if self.case.known and not mismatch(self.original.results, theirs):
                return known(self.case.known.name)  # Paddle 3 has kept the fault
            if not any(array.size for array in (*ours.values(), *theirs.values())):
                return known(EMPTY)
        flattened = {name: array if array.size else array.ravel() for name, array in ours.items()}
        if self.case.type == "lstsq" and not mismatch(flattened, theirs):
            return known(NO_RESIDUALS)
        if self.case.type == "dequantize_linear" and not mismatch(ours, self._dequantised_by_eight_bits()):
            return known(DEQUANTISED)
        self.paddle3.restart()
        again = self.paddle3.run_saved(native, self.case)
        return Verdict(
            DIFFERENT if isinstance(again, Answer) and not mismatch(again.results, theirs) else UNSTABLE, found
        )

    def _dequantised_by_eight_bits(self) -> Results:
        """What the op says once it is translated, since the translator always gives it the levels of 8 bits."""
        answer = self.paddle2.run(attrs.evolve(self.case, attributes=self.case.attributes | {"bit_length": 8}))
        return self.right if isinstance(answer, str) else answer.results

    def _write_and_run(self, program: Program, name: str, paddle: Oracle, *accepted: Results) -> Verdict:
        try:
            irtool.save(program, self.folder / name)
        except Exception as error:
            return _refusal(error)
        for _ in range(2):  # an earlier case may have damaged Paddle's memory
            answer = paddle.run_saved(self.folder / name, self.case)
            if isinstance(answer, Answer) and any(not mismatch(answer.results, _without_offsets(x)) for x in accepted):
                return Verdict(EQUAL)
            paddle.restart()
        if isinstance(answer, Answer):
            return Verdict(DIFFERENT, mismatch(answer.results, accepted[0]) or "")
        if self.is_fed_nothing or any(array.size == 0 for array in accepted[0].values()):
            return known(EMPTY, answer)
        return Verdict(DIFFERENT, f"{_CANNOT_RUN}: {answer}")


def _refusal(error: Exception) -> Verdict:
    """Any error but one that says what irtool lacks is a fault."""
    is_gap = isinstance(error, irtool.IrtoolError) and _NAMES_A_GAP.search(str(error))
    return Verdict(REFUSED_BY_IRTOOL, str(error)) if is_gap else failure(error)


def _without_offsets(results: Results) -> Results:
    return {name: array for name, array in results.items() if not name.endswith(".lod")}
