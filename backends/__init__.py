"""Runs programs with NumPy or with Triton kernels. Internal: use `irtool.build` and `irtool.compile`."""
