"""Program-to-program transforms. What `__all__` lists is public; the modules are internal."""

from . import buffers, fusion, lowering, weights  # noqa: F401 (they register)
from .distributed import data_parallel, dgc  # noqa: F401 (they register)
from .failures import PassError
from .manager import register_pass, run_passes
from .optimise import attention, batch_norm, canonicalize, cleanup, decompose, folding, layout  # noqa: F401 (they register)
from .rewrite import Pattern, pattern, rewrite
from .training import gradients, lazy_init  # noqa: F401 (they register)

__all__ = ["PassError", "Pattern", "pattern", "register_pass", "rewrite", "run_passes"]
