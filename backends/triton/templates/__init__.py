"""Writes the Triton source of kernels. A file here that uses `template.template` is all that a new template needs."""
