"""Counts the ops that Paddle 3's Python calls and irtool reads, and lists the others.

Usage: count_paddle3_ops.py ENVIRONMENT, where Paddle 3 is installed. An op and its in-place form count as one.
"""

import re
import sys
from pathlib import Path

from irtool.translator.pir.importers import find_importer


def called_ops(package: Path) -> set[str]:
    """Other names in `_C_ops` are for sparse tensors or only for eager mode, and are not in PIR's headers."""
    headers = package.glob("include/paddle/fluid/pir/dialect/operator/ir/*.h")
    declared = {name for path in headers for name in re.findall(r'return "pd_op\.(\w+)"', path.read_text())}
    called = {name for path in package.rglob("*.py") for name in re.findall(r"\b_C_ops\.(\w+)\(", path.read_text())}
    return {name.removesuffix("_") for name in called & declared}


def main(environment: Path) -> None:
    called = called_ops(next(environment.glob("lib/*/site-packages/paddle")))
    refused = sorted(name for name in called if not (find_importer(name) or find_importer(f"{name}_")))
    print(*refused)
    print(f"{len(called) - len(refused)} of {len(called)} are read")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
