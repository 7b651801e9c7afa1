"""Spreads a program over a mesh of ranks, so that together they compute what it computes on one."""

from .partition import partition
from .propagation import propagate
from .reshard import reshard

__all__ = ["partition", "propagate", "reshard"]
