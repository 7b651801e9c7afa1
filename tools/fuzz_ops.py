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
from fuzzing import bridging, forward, gradients
from fuzzing.cases import GENERATORS, Case, Draw
from fuzzing.compare import DIFFERENT, REFUSED_BY_PADDLE, Verdict
from fuzzing.oracle import Oracle
from hypothesis import strategies

_SHOWN_PER_OP = 2
_LONGEST_DETAIL = 400
_NEVER_RUN = "OP TYPES THAT PADDLE NEVER RAN"
_PYTHON = click.Path(exists=True, path_type=Path)


def drawn_cases(type: str, count: int, seed: int, for_gradients: bool = False, is_complex: bool = False) -> list[Case]:
    """Up to `count` different cases."""
    cases = {}

    @hypothesis.seed(seed + zlib.crc32(type.encode()))
    @hypothesis.settings(
        max_examples=count, database=None, deadline=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    @hypothesis.given(strategies.data())
    def collect(data: strategies.DataObject) -> None:
        case = GENERATORS[type](Draw(type, data, for_gradients, is_complex))
        cases[pickle.dumps(case)] = case

    collect()
    return list(cases.values())


def describe(case: Case) -> str:
    parts = [
        f"{name}={tensor.array.dtype}{tensor.array.tolist() if tensor.array.size < 7 else tensor.array.shape}"
        + (f"/{tensor.levels}" if tensor.levels else "")
        for name, tensor in case.tensors.items()
    ]
    return " ".join(parts + [f"{name}={value}" for name, value in case.attributes.items()])


def verdicts_on(case: Case, check: str, paddle: Oracle, paddle3: Oracle | None) -> list[tuple[str, Verdict]]:
    """Each with the leg of the check that it is about."""
    if paddle3 is not None:
        return list(bridging.judge(case, paddle, paddle3))
    return [(check, (gradients if check == "gradients" else forward).judge(case, paddle))]


def show_failures(type: str, verdicts: list[tuple[Case, str, Verdict]]) -> None:
    failures = collections.defaultdict(list)
    for case, leg, verdict in verdicts:
        if verdict.name == DIFFERENT:
            failures[leg].append((describe(case), " ".join(verdict.detail.split())[:_LONGEST_DETAIL]))
    for leg, found in failures.items():
        for text, detail in sorted(found, key=lambda failure: len(failure[0]))[:_SHOWN_PER_OP]:
            click.echo(f"{type}, {leg} ({len(found)} cases): {text}\n    {detail}")


@click.command()
@click.argument("paddle_python", type=_PYTHON)
@click.argument("patterns", nargs=-1)
@click.option("--cases", default=100, show_default=True, help="How many to draw for each op type.")
@click.option("--seed", default=0, show_default=True)
@click.option("--gradients", "of_gradients", is_flag=True, help="Compare gradients as well as results.")
@click.option("--complex", "is_complex", is_flag=True, help="Draw complex numbers in place of floats.")
@click.option("--paddle3", type=_PYTHON, help="Move each case to the Paddle 3 that this Python imports, and back.")
def main(
    paddle_python: Path,
    patterns: tuple[str, ...],
    cases: int,
    seed: int,
    of_gradients: bool,
    is_complex: bool,
    paddle3: Path | None,
) -> None:
    """Fuzz the op types that match PATTERNS, or all, against the Paddle that PADDLE_PYTHON imports."""
    if of_gradients and paddle3:
        raise click.UsageError("--gradients and --paddle3 are separate checks")
    totals: collections.Counter[tuple[str, str]] = collections.Counter()
    with contextlib.ExitStack() as stack:
        oracle = stack.enter_context(contextlib.closing(Oracle(paddle_python)))
        newer = stack.enter_context(contextlib.closing(Oracle(paddle3))) if paddle3 else None
        types = [type for type in GENERATORS if any(fnmatch.fnmatch(type, each) for each in patterns or "*")]
        types = [type for type in types if type in (oracle.differentiable_types if of_gradients else oracle.op_types)]
        if not types:
            raise click.UsageError(f"no op type of Paddle {oracle.version} matches")
        check = "gradients" if of_gradients else "results"
        for type in types:
            drawn = drawn_cases(type, cases, seed, of_gradients, is_complex)
            verdicts = [(case, *each) for case in drawn for each in verdicts_on(case, check, oracle, newer)]
            totals.update((leg, verdict.name) for _, leg, verdict in verdicts)
            show_failures(type, verdicts)
            if {verdict.name for _, _, verdict in verdicts} == {REFUSED_BY_PADDLE} and not is_complex:
                totals[check, _NEVER_RUN] += 1
                click.echo(f"Paddle ran no {type}: {' '.join(verdicts[-1][2].detail.split())[-_LONGEST_DETAIL:]}")
    click.echo(f"{len(types)} op types against Paddle {oracle.version}" + (f" and {newer.version}" if newer else ""))
    for (leg, name), count in sorted(totals.items()):
        click.echo(f"{count:7} {leg}: {name}")
    sys.exit(1 if any(name in (DIFFERENT, _NEVER_RUN) for _, name in totals) else 0)


if __name__ == "__main__":
    main()
