"""irtool compiles legacy PaddlePaddle programs to an SSA IR and to Triton kernels.

The public API is what `__all__` lists here, and in `irtool.ir`, `.passes`, `.training`, `.torch` and `.testing`.
"""

import gc
import importlib
from typing import TYPE_CHECKING, Any

_was_collecting = gc.isenabled()
gc.disable()  # the op tables are thousands of objects, and none is garbage
try:
    from ._api import build, compile, load, load_compiled, save, triton_source
    from ._plugins import load_installed as _load_installed
    from ._rules import register_rule
    from .ir import IrtoolError, Program
    from .ir import hooks as _hooks
    from .translator.legacy.legacy_op import LegacyOp
finally:
    if _was_collecting:
        gc.enable()

if TYPE_CHECKING:
    from .backends.model import Model
    from .backends.runtime.gpu.tensor import DeviceTensor

__version__ = "0.1.0"
__all__ = [
    "DeviceTensor",
    "IrtoolError",
    "LegacyOp",
    "Model",
    "Program",
    "build",
    "compile",
    "load",
    "load_compiled",
    "register_rule",
    "save",
    "triton_source",
]


def _register_passes() -> None:
    from . import _shard_pass  # noqa: F401
    from .backends.triton import schedule  # noqa: F401


_hooks.on_passes_ready.append(_register_passes)
_hooks.on_unknown_name.insert(0, lambda name: _load_installed())  # first, since an op's gradient needs the op


def __getattr__(name: str) -> Any:
    if name == "Model":  # it needs NumPy, which translating does without
        from .backends.model import Model

        return Model
    if name == "DeviceTensor":
        from .backends.runtime.gpu.tensor import DeviceTensor

        return DeviceTensor
    if name in ("inference", "passes", "testing", "torch", "training"):  # each takes time to import
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module 'irtool' has no attribute '{name}'")
