"""Decides what a GPU is asked to do: which ops share a kernel, in what tiles, and in which memory."""

from . import buffers, fusion, half, lowering, prologues, stems, weights  # noqa: F401 (they register their passes)
