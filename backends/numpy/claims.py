"""The ops that the NumPy backend takes whole, each with its kernel."""

from ...ir import pd
from ...ir.opdef import Kernel
from ..base import Claims
from .host import fourier
from .roi_align import roi_align

CLAIMS: Claims[Kernel] = Claims()
CLAIMS.runs(pd.roi_align)(roi_align)
CLAIMS.runs(pd.fft_c2c)(fourier.fft_c2c)
CLAIMS.runs(pd.fft_r2c)(fourier.fft_r2c)
CLAIMS.runs(pd.fft_c2r)(fourier.fft_c2r)
