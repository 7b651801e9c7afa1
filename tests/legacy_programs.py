"""The writer of small legacy programs."""

from irtool.testing._writer import LegacyProgram

__all__ = ["LegacyProgram"]
