"""Runs the benchmarks that need no GPU. Run it with `make bench`."""

import argparse
from collections.abc import Callable

from benchmarks import compression, cpu, host, memory, scaling, schedule, step, time_to_accuracy, traffic, translate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help="the benchmarks to run; by default all")
    parser.add_argument("--paddle2", help="a Python that has Paddle 2.6.2")
    parser.add_argument("--paddle3", help="a Python that has Paddle 3.3.1")
    parser.add_argument("--peers", help="a Python that has OpenVINO, paddle2onnx and ONNX Runtime")
    parser.add_argument(
        "--model",
        nargs=2,
        action="append",
        default=[],
        metavar=("PDMODEL", "SHAPE"),
        help="a further model for `cpu` or `step`, and the shape of its one float32 input, as in 1,3,640,640",
    )
    parser.add_argument("--only", action="append", help="for `cpu` and `step`, time only the models of this name")
    parser.add_argument(
        "--threads", action="append", type=int, help="for `cpu` and `step`; by default 1, and then all cores"
    )
    options = parser.parse_args()
    parts: dict[str, Callable[[], None]] = {
        "translate": lambda: translate.run(options.paddle3),
        "schedule": schedule.run,
        "binaries": schedule.binaries,
        "training": schedule.training,
        "traffic": traffic.run,
        "host": host.run,
        "cpu": lambda: cpu.run(options.paddle2, options.peers, options.model, options.only, options.threads),
        "step": lambda: step.run(options.paddle2, options.model, options.only, options.threads),
        "scaling": scaling.run,
        "memory": memory.run,
        "compression": compression.run,
        "link": time_to_accuracy.run,
    }
    if unknown := set(options.parts) - set(parts):
        parser.error(f"there is no benchmark {min(unknown)}; choose from {', '.join(parts)}")
    for name in options.parts or parts:
        print(f"== {name}", flush=True)
        parts[name]()


if __name__ == "__main__":
    main()
