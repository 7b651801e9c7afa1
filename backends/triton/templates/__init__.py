"""Writes the source of kernels."""
