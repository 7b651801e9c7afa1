"""Program-to-program transforms. What `__all__` lists is public; the modules are internal."""

from . import (  # noqa: F401 (they register)
    attention,
    batch_norm,
    buffers,
    canonicalize,
    cleanup,
    data_parallel,
    decompose,
    dgc,
    folding,
    fusion,
    gradients,
    layout,
    lazy_init,
    lowering,
    weights,
)
from .failures import PassError
from .manager import register_pass, run_passes
from .rewrite import Pattern, pattern, rewrite

__all__ = ["PassError", "Pattern", "pattern", "register_pass", "rewrite", "run_passes"]
