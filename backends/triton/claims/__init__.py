"""The ops that the Triton backend takes whole, to keep them off the host or to launch less."""

from . import checks, detections, proposals, recurrence, sorting  # noqa: F401 (they claim their ops)
from .table import CLAIMS

__all__ = ["CLAIMS"]
