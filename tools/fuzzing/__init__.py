"""The differential fuzzer. docs/fuzzing.md describes it. Importing a family enters its generators in the table."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    if _module.name.startswith("ops_"):
        importlib.import_module(f"{__name__}.{_module.name}")
