"""Complex numbers and Fourier transforms."""

from ....ir import pd
from ..legacy_op import rename

for _name in "real imag conj angle as_complex as_real fft_c2c fft_r2c fft_c2r".split():
    rename(_name, getattr(pd, _name), "X")
rename("complex", pd.complex, "X", "Y")
rename("stft", pd.stft, "X", "Window")
