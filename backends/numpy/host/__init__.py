"""The NumPy kernels of the ops that have no decomposition. Importing this registers them."""

from . import assorted, beams, fourier, proposals, solvers, sorting, suppression  # noqa: F401
