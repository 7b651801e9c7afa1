"""The Triton backend. It schedules a program into a plan, whose kernels are interpreted or compiled.

Triton itself is imported only in worker processes, because one process cannot both interpret and compile.
"""
