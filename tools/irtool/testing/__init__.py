"""Hypothesis strategies for random programs, and checks to run on them. This needs the `hypothesis` package."""

from ._checks import assert_same, check_pass
from ._programs import Case, programs

__all__ = ["Case", "assert_same", "check_pass", "programs"]
