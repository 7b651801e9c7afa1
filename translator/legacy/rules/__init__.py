"""The rules from legacy ops to `pd` ops. Every module here is imported, which enters its rules in the table."""

import importlib
import pkgutil

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")
