"""Times irtool's public call on a GPU, beside torch.compile at the same precision. Run it with `make gpu-bench`.

It ends within 8 minutes, which is meant for one part. Each figure goes to a file at once, and the same command goes on
from where it stopped.
"""

import argparse
import concurrent.futures
import fnmatch
import signal
import sys
import time
from pathlib import Path

from benchmarks.gpu.measurement import Measurement, Outcome, Status
from benchmarks.gpu.parts import Part, all_parts
from benchmarks.gpu.results import Results
from benchmarks.gpu.running import Runner

import irtool
from irtool.backends.runtime.choosing import open_gpu

_SECONDS = 460  # which leaves time to start and to report


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", default=["*"], help="a part, a pattern, or either side of a part's slash; by default all")
    add("--list", action="store_true", help="only name the parts")
    add("--output", type=Path, default=Path("build/gpu-bench.jsonl"), help="the file of figures, with a .log beside it")
    add("--seconds", type=float, default=_SECONDS, help="when to stop; with 0, only report what the file has")
    add("--jobs", type=int, default=1, help="how many contenders compile at once; each is timed alone")
    add("--autotune", action="store_true", help="let irtool time its tiles")
    add("--small", action="store_true", help="rehearse at sizes that mean nothing, with torch on the CPU if need be")
    add("--eager", action="store_true", help="do not compile the peer, for a quick rehearsal")
    options = parser.parse_args()
    if options.autotune and options.jobs > 1:
        parser.error("--autotune needs the GPU to itself, so it takes no --jobs")
    return options


def choose(parts: dict[str, Part], patterns: list[str]) -> dict[str, Part]:
    chosen: dict[str, Part] = {}
    for pattern in patterns:
        names = [name for name in parts if fnmatch.filter([name, *name.split("/")], pattern)]
        if not names:
            sys.exit(f"there is no part {pattern}; --list names them")
        chosen |= {name: parts[name] for name in names}
    return chosen


def describe_gpu() -> str:
    return open_gpu("cuda").description


def find_gpu() -> str:
    """Another process opens it, so that this one holds nothing there while the others are timed."""
    with concurrent.futures.ProcessPoolExecutor(1) as pool:
        try:
            return pool.submit(describe_gpu).result()
        except irtool.IrtoolError as error:
            sys.exit(str(error))


def pending(parts: dict[str, Part], results: Results, seconds: float) -> list[Measurement]:
    """One that has had its chance goes last, or it could keep the others from ever running."""

    def had_its_chance(outcome: Outcome) -> bool:
        return outcome.status is Status.FAILED or outcome.seconds > seconds / 2

    needed = dict.fromkeys(each for part in parts.values() for each in part.measurements)
    unfinished = [each for each in needed if not results[each].is_finished]
    return sorted(unfinished, key=lambda each: had_its_chance(results[each]))


def take_all(measurements: list[Measurement], runner: Runner, results: Results, jobs: int) -> None:
    def take(measurement: Measurement) -> None:
        if runner.seconds_left:
            outcome = runner.take(measurement)
            results.add(measurement, outcome)
            print(f"[{outcome.seconds:3.0f} s] {measurement}: {outcome}", flush=True)

    with concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        try:
            list(pool.map(take, measurements))
        finally:
            runner.stop()


def report(parts: dict[str, Part], results: Results) -> None:
    for name, part in parts.items():
        if any(results[each].status is not Status.NOT_RUN for each in part.measurements):
            print(name, *part.report(results), sep="\n    ")


def main() -> None:
    options = parse_options()
    parts = choose(all_parts(options.small, options.autotune, options.eager), options.parts)
    if options.list:
        print(*parts, sep="\n")
        return
    gpu = find_gpu()
    results, log = Results(options.output, gpu), options.output.with_suffix(".log")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the measurements under way are stopped too
    runner = Runner(time.monotonic() + options.seconds, log)
    take_all(pending(parts, results, options.seconds), runner, results, options.jobs)
    caveat = ", at sizes too small to mean anything" if options.small else ""
    print(f"\nThe median time of a call, and its range, on {gpu}{caveat}")
    report(parts, results)
    if unfinished := pending(parts, results, options.seconds):
        sys.exit(f"{len(unfinished)} measurements are unfinished: run this again to go on, and see {log} for failures")


if __name__ == "__main__":
    main()
