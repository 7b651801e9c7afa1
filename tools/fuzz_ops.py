"""Compares irtool with a live Paddle on randomly drawn ops. See docs/fuzzing.md."""

import collections
import contextlib
import fnmatch
import pickle
import sys
import zlib
from pathlib import Path

import click
import hypothesis
from fuzzing.cases import GENERATORS, Case, Draw
from fuzzing.compare import difference, mismatch
from fuzzing.oracle import Oracle
from hypothesis import strategies

_SHOWN_PER_OP = 2


def drawn_cases(type: str, count: int, seed: int) -> list[Case]:
    """Up to `count` different cases."""
    cases = {}

    @hypothesis.seed(seed + zlib.crc32(type.encode()))
    @hypothesis.settings(
        max_examples=count, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    @hypothesis.given(strategies.data())
    def collect(data: strategies.DataObject) -> None:
        case = GENERATORS[type](Draw(type, data))
        cases[pickle.dumps(case)] = case

    collect()
    return list(cases.values())


def judge(case: Case, oracle: Oracle) -> tuple[str, str]:
    """The verdict on a case, and any detail."""
    answer = oracle.run(case)
    if isinstance(answer, str):
        return "refused by Paddle", answer
    if not (found := difference(case, answer)):
        return "equal", ""
    if case.known:
        return f"known: {case.known}", found
    oracle.restart()
    again = oracle.run(case)
    if isinstance(again, str) or mismatch(again.results, answer.results):
        return "unstable in Paddle", found
    return "DIFFERENT", found


def describe(case: Case) -> str:
    parts = [
        f"{name}={tensor.array.dtype}{tensor.array.tolist() if tensor.array.size < 7 else tensor.array.shape}"
        + (f"/{tensor.levels}" if tensor.levels else "")
        for name, tensor in case.tensors.items()
    ]
    return " ".join(parts + [f"{name}={value}" for name, value in case.attributes.items()])


@click.command()
@click.argument("paddle_python", type=click.Path(exists=True, path_type=Path))
@click.argument("patterns", nargs=-1)
@click.option("--cases", default=100, show_default=True, help="How many to draw for each op type.")
@click.option("--seed", default=0, show_default=True)
def main(paddle_python: Path, patterns: tuple[str, ...], cases: int, seed: int) -> None:
    """Fuzz the op types that match PATTERNS, or all, against the Paddle that PADDLE_PYTHON imports."""
    totals: collections.Counter[str] = collections.Counter()
    with contextlib.closing(Oracle(paddle_python)) as oracle:
        types = [type for type in GENERATORS if any(fnmatch.fnmatch(type, each) for each in patterns or "*")]
        types = [type for type in types if type in oracle.op_types]
        if not types:
            raise click.UsageError(f"no op type of Paddle {oracle.version} matches")
        for type in types:
            verdicts = [(case, *judge(case, oracle)) for case in drawn_cases(type, cases, seed)]
            totals.update(verdict for _, verdict, _ in verdicts)
            failures = [(describe(case), detail) for case, verdict, detail in verdicts if verdict == "DIFFERENT"]
            for text, detail in sorted(failures, key=lambda failure: len(failure[0]))[:_SHOWN_PER_OP]:
                click.echo(f"{type} ({len(failures)} of {len(verdicts)}): {text}\n    {detail}")
            if all(verdict != "equal" for _, verdict, _ in verdicts):
                totals["OP TYPES NEVER EQUAL"] += 1
                click.echo(f"{type} was never equal: {' '.join(verdicts[-1][2].split())[-300:]}")
    click.echo(f"{len(types)} op types against Paddle {oracle.version}")
    for verdict, count in sorted(totals.items()):
        click.echo(f"{count:7} {verdict}")
    sys.exit(1 if totals["DIFFERENT"] or totals["OP TYPES NEVER EQUAL"] else 0)


if __name__ == "__main__":
    main()
