"""Records how Paddle declares the PIR ops that irtool knows, from the C++ header in its wheel.

Usage: record_signatures.py OLDEST NEWEST, two environments. OLDEST has Paddle 3.0.0, whose attribute types are those
of version 1. The ops that only NEWEST has are marked as new.
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

from irtool.ir.core import OPS
from irtool.translator.pir import importers  # noqa: F401 (fills IMPORTERS)
from irtool.translator.pir.pir_op import IMPORTERS

TARGET = Path(__file__).resolve().parent.parent / "translator" / "pir" / "signatures.json"
HEADER = "lib/*/site-packages/paddle/include/paddle/fluid/pir/dialect/operator/ir/pd_op.h"
FOR_TRAINING = re.compile(r"dgc\w*|auc")
TYPES = {
    "bool": "bool", "int": "i32", "int64_t": "i64", "float": "f32", "double": "f64", "string": "str",
    "DataType": "dtype", "Place": "place", "Scalar": "scalar",
}  # fmt: skip


def attribute(parameter: str) -> tuple[str, list[Any]]:
    """Its name, and its type followed by its default if it has one."""
    declaration, _, default = re.sub(r"const |std::|phi::|&", "", parameter).partition("=")
    type, name = declaration.split()
    element = re.fullmatch(r"vector<(\w+)>", type)
    kind = f"{TYPES[element[1]]}[]" if element else TYPES[type]
    if not default or kind in ("dtype", "place"):
        return name, [kind]
    text = re.sub(r"(?<=[\d.])[fL]\b", "", default).replace("{", "[").replace("}", "]")
    if "/" in text:
        dividend, divisor = map(float, text.split("/"))
        return name, [kind, dividend / divisor]
    return name, [kind, json.loads(re.sub(r"(?<=\d)\.(?!\d)", ".0", text))]


def signature(declaration: str) -> dict[str, Any]:
    builders = re.findall(r"static void Build\(.*?&argument,? ?(.*)\);", declaration)
    # In the overload with the most operands, every attribute that may be a tensor is one.
    fullest = max((each for each in builders if "AttributeMap" not in each), key=lambda each: each.count("pir::Value"))
    parameters = re.split(r", (?![^{]*})", fullest)
    return {
        "operands": [each.split()[1].removesuffix("_") for each in parameters if each.startswith("pir::Value")],
        "attributes": dict(attribute(each) for each in parameters if not each.startswith("pir::Value")),
        "results": re.findall(r"(\w+)\(\) \{ return result\(", declaration),
        "has_gradient": "VjpInterface" in declaration,
    }


def signatures_in(environment: Path) -> dict[str, dict[str, Any]]:
    found = {}
    for declaration in next(environment.glob(HEADER)).read_text().split("\nclass "):
        name = re.search(r'return "pd_op\.(\w+)"', declaration)
        if name and (f"pd.{name[1]}" in OPS or name[1] in IMPORTERS) and not FOR_TRAINING.fullmatch(name[1]):
            found[name[1]] = signature(declaration)
    return found


def main(oldest: Path, newest: Path) -> None:
    marked = {name: fields | {"is_new": True} for name, fields in signatures_in(newest).items()}
    signatures = marked | signatures_in(oldest)
    lines = (f'"{name}": {json.dumps(signatures[name])}' for name in sorted(signatures))
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
