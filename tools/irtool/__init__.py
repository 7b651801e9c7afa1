"""irtool compiles legacy PaddlePaddle programs to an SSA IR and to Triton kernels.

The public API is what `__all__` lists here, and in `irtool.ir`, `.passes`, `.training` and `.testing`.
"""

import gc
from typing import TYPE_CHECKING, Any

_was_collecting = gc.isenabled()
gc.disable()  # the op tables are thousands of objects, and none is garbage
try:
    from ._api import build, compile, load, save, triton_source
    from ._rules import register_rule
    from .ir import IrtoolError, Program
    from .translator.legacy.legacy_op import LegacyOp
finally:
    if _was_collecting:
        gc.enable()

if TYPE_CHECKING:
    from .backends.model import Model

__version__ = "0.1.0"
__all__ = [
    "IrtoolError",
    "LegacyOp",
    "Model",
    "Program",
    "build",
    "compile",
    "load",
    "register_rule",
    "save",
    "triton_source",
]


def __getattr__(name: str) -> Any:
    if name == "Model":  # it needs NumPy, which translating does without
        from .backends.model import Model

        return Model
    raise AttributeError(f"module 'irtool' has no attribute '{name}'")
