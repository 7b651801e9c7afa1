"""Records single ops as Paddle 3.3.1 saves them, with their outputs. Run it with `make fixtures-paddle3`.

Usage: record_paddle3_ops.py [FAMILY...], where a family is NAME for tools/fixtures/pir_NAME.py.
"""

import importlib
import sys
import zlib  # noqa: F401 (loaded after Paddle, it binds to Paddle's own copy of the library and crashes)
from pathlib import Path

import paddle
from fixtures import recording, recording_pir

TOOLS = Path(__file__).resolve().parent
FIXTURES = TOOLS.parent / "tests" / "fixtures" / "paddle3" / "ops"


def main(families: list[str]) -> None:
    if paddle.__version__ != "3.3.1":
        sys.exit(f"these fixtures come from Paddle 3.3.1, not {paddle.__version__}")
    known = [path.stem.removeprefix("pir_") for path in sorted(TOOLS.glob("fixtures/pir_*.py"))]
    for family in families or known:
        recording.start(family)  # which seeds `real`, `unit` and `whole`
        importlib.import_module(f"fixtures.pir_{family}")
        recording_pir.finish(FIXTURES / f"{family}.npz")


if __name__ == "__main__":
    main(sys.argv[1:])
