"""The ops that the Triton backend takes whole, to keep them off the host."""

from . import checks, detections, proposals, sorting  # noqa: F401 (they claim their ops)
from .table import CLAIMS

__all__ = ["CLAIMS"]
