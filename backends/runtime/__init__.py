"""Runs a plan on a GPU or in Triton's interpreter. It imports no compiler."""
