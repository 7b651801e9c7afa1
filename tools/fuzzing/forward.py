"""The check of an op's results."""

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
    results_of,
    translated,
)
from .oracle import Answer, Oracle


def judge(case: Case, oracle: Oracle) -> Verdict:
    answer = oracle.run(case)
    if isinstance(answer, str):
        return Verdict(REFUSED_BY_PADDLE, answer)
    right, verdict = right_results(case, answer, oracle), Verdict(EQUAL)
    for symbolic in False, True:
        try:
            results = results_of(translated(case, answer.program, symbolic), case)
        except Exception as error:
            return failure(error)
        if not mismatch(results, answer.results):
            continue
        found = mismatch(results, right)
        if found or case.known is None:
            return Verdict(DIFFERENT if is_repeatable(case, answer, oracle) else UNSTABLE, found or "")
        verdict = known(case.known.name)
    return verdict


def right_results(case: Case, answer: Answer, oracle: Oracle) -> Results:
    """Paddle's, but for those that a known difference replaces."""
    if case.known is None:
        return answer.results
    if isinstance(case.known.instead, Case):
        other = oracle.run(case.known.instead)
        return answer.results if isinstance(other, str) else other.results
    return answer.results | case.known.instead


def is_repeatable(case: Case, answer: Answer, oracle: Oracle) -> bool:
    """A kernel that reads stray memory answers otherwise in a new process. That excuses no known case."""
    oracle.restart()
    again = oracle.run(case)
    return case.known is not None or (isinstance(again, Answer) and not mismatch(again.results, answer.results))
