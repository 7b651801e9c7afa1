"""Spreads a program over a mesh of ranks, so that together they compute what it computes on one."""

from .plan import ShardingPlan, check_mappings
from .reshard import reshard

__all__ = ["ShardingPlan", "check_mappings", "reshard"]
