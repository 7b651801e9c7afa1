"""Builds `pd` ops from PIR ops. Most need only their twin of the same name, and the rest have a function.

Every module here is imported, which enters its functions in the table.
"""

import importlib
import pkgutil

from ....ir.core import OPS
from ..pir_op import IMPORTERS, Importer, PirOp
from ..signatures import SIGNATURES, UNLIKE

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def find_importer(name: str) -> Importer | None:
    twin = OPS.get(f"pd.{name}")
    has_twin = twin is not None and name in SIGNATURES and name not in UNLIKE and "key" not in twin.parameters
    return IMPORTERS.get(name) or (PirOp.build if has_twin else None)
