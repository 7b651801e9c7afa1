"""Records the tests' expected values from Paddle 2.6.2. Run it with `make fixtures`.

Usage: record_fixtures.py [FAMILY...], where a family is NAME for tools/fixtures/ops_NAME.py,
or one of models, networks, steps, fine_tuning, exports, optimised, ranks and higher_orders.
"""

import importlib
import sys
import zlib  # noqa: F401 (loaded after Paddle, it binds to Paddle's own copy of the library and crashes)
from pathlib import Path

import paddle
from fixtures import (
    exports,
    fine_tuning,
    gradients,
    higher_orders,
    models,
    networks,
    optimising,
    ranks,
    recording,
    training,
)

TOOLS = Path(__file__).resolve().parent
FIXTURES = TOOLS.parent / "tests" / "fixtures"


def main(families: list[str]) -> None:
    if paddle.__version__ != "2.6.2":
        sys.exit(f"the fixtures come from Paddle 2.6.2, not {paddle.__version__}")
    known = [path.stem.removeprefix("ops_") for path in sorted(TOOLS.glob("fixtures/ops_*.py"))]
    others = {
        "models": lambda: models.record(FIXTURES / "models"),
        "networks": lambda: networks.record(TOOLS / "benchmarks" / "programs"),
        "steps": lambda: training.record(FIXTURES / "training"),
        "fine_tuning": lambda: fine_tuning.record(FIXTURES / "fine_tuning"),
        "exports": lambda: exports.record(FIXTURES / "exports"),
        "optimised": lambda: optimising.record(FIXTURES / "optimised.npz"),
        "ranks": lambda: ranks.record(FIXTURES / "ranks"),
        "higher_orders": lambda: higher_orders.record(FIXTURES / "higher_orders.npz"),
    }
    for family in families or [*known, *others]:
        if family in others:
            paddle.enable_static()
            others[family]()
        else:
            recording.start(family)
            importlib.import_module(f"fixtures.ops_{family}")
            recording.finish(FIXTURES / "ops" / f"{family}.npz")
            gradients.record(FIXTURES / "ops" / f"{family}.npz", FIXTURES / "gradients" / f"{family}.npz")


if __name__ == "__main__":
    main(sys.argv[1:])
