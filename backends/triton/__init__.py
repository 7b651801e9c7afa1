"""The Triton backend. One generated source is interpreted, compiled ahead of time, or launched on a GPU.

Triton itself is imported only in worker processes, because one process cannot both interpret and compile.
"""
