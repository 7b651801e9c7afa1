"""The pass manager: the table of passes, named pipelines, and running them."""

import functools
import inspect
import re
import sys
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, TextIO, TypeVar

from ..ir.errors import IrtoolError
from ..ir.program import Program
from ..ir.verifier import verify as verify_program

Pass = Callable[..., object]
F = TypeVar("F", bound=Pass)

PASSES: dict[str, Pass] = {}
PIPELINES = {
    "optimize": "dce,decompose,fold-shapes,channels-last,canonicalize,cse,fold-batch-norm,fold-constants,"
    "canonicalize,cse,dce",
    "kernels": "optimize,fuse-attention,fold-constants,lay-out-weights,dce,"
    "lower-scatter,lower-selection,split-reductions,canonicalize,fuse,plan-buffers",
}
_STEP = re.compile(r"\s*([\w-]+)\s*(?:\{([^{}]*)\})?\s*(?:,|$)")


def register_pass(name: str) -> Callable[[F], F]:
    """Make a function of a program available by name. Its keyword-only parameters are its options."""

    def register(function: F) -> F:
        if name in PIPELINES or PASSES.setdefault(name, function) is not function:
            raise IrtoolError(f"there is already a pass or pipeline named '{name}'")
        return function

    return register


def run_passes(
    program: Program,
    passes: str | Sequence[str | Pass],
    *,
    verify: bool = True,
    print_before: Collection[str] = (),
    print_after: Collection[str] = (),
    log: TextIO | None = None,
) -> list[tuple[str, float]]:
    """Change `program` in place, and return each pass's name and seconds.

    `passes` is text such as `"decompose,fold-constants{limit=64},dce"`, or a list of such texts and functions.
    `print_before` and `print_after` name passes, or `"all"`, around which the IR goes to `log` or standard error.
    """
    steps = [step for each in ([passes] if isinstance(passes, str) else passes) for step in _expand(each)]
    if unknown := {*print_before, *print_after} - {"all", *(name for name, _ in steps)}:
        raise IrtoolError(f"cannot print around '{min(unknown)}', which is not among the passes that run")

    def show(moment: str, name: str, wanted: Collection[str]) -> None:
        if name in wanted or "all" in wanted:
            print(f"# {moment} {name}\n{program}", file=log or sys.stderr)

    timings = []
    for name, run in steps:
        show("before", name, print_before)
        start = time.perf_counter()
        run(program)
        timings.append((name, time.perf_counter() - start))
        show("after", name, print_after)
        if verify:
            try:
                verify_program(program)
            except IrtoolError as error:
                raise IrtoolError(f"the pass '{name}' left an invalid program: {error}") from error
    return timings


def _expand(passes: str | Pass) -> Iterator[tuple[str, Pass]]:
    if not isinstance(passes, str):
        names = (name for name, function in PASSES.items() if function is passes)
        yield next(names, getattr(passes, "__name__", repr(passes))), passes
        return
    position = 0
    while passes[position:].strip():
        if not (step := _STEP.match(passes, position)):
            raise IrtoolError(f"cannot read '{passes[position:]}' as passes; write them as name{{option=value}},name")
        name, options, position = step.group(1), step.group(2) or "", step.end()
        if name in PASSES:
            yield name, functools.partial(PASSES[name], **_options(name, options))
        elif name not in PIPELINES:
            raise IrtoolError(f"there is no pass '{name}'; choose from {', '.join([*sorted(PASSES), *PIPELINES])}")
        elif options:
            raise IrtoolError(f"the pipeline '{name}' has no options")
        else:
            yield from _expand(PIPELINES[name])


def _options(name: str, text: str) -> dict[str, Any]:
    parameters = inspect.signature(PASSES[name]).parameters.values()
    defaults = {each.name: each.default for each in parameters if each.kind is each.KEYWORD_ONLY}
    options = {}
    for item in filter(str.strip, text.split(",")):
        key, _, value = (part.strip() for part in item.partition("="))
        if (key := key.replace("-", "_")) not in defaults:
            raise IrtoolError(f"the pass '{name}' has no option '{key}'; it has {', '.join(defaults) or 'none'}")
        kind = type(defaults[key]) if isinstance(defaults[key], int | float) else str
        try:
            options[key] = {"true": True, "false": False}[value] if kind is bool else kind(value)
        except (KeyError, ValueError):
            raise IrtoolError(f"the option '{key}' of '{name}' takes {kind.__name__} values, not '{value}'") from None
    return options
