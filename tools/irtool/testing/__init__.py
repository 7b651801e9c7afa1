"""Hypothesis strategies for random programs, and checks to run on them. This needs the `hypothesis` package."""

from ._checks import assert_same, check_pass
from ._legacy_programs import LegacyCase, legacy_programs
from ._programs import Case, programs

__all__ = ["Case", "LegacyCase", "assert_same", "check_pass", "legacy_programs", "programs"]
