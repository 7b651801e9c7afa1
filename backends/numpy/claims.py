"""The ops that the NumPy backend takes whole, each with its kernel."""

from ...ir import pd
from ...ir.opdef import Kernel
from ..base import Claims
from .roi_align import roi_align

CLAIMS: Claims[Kernel] = Claims()
CLAIMS.runs(pd.roi_align)(roi_align)
