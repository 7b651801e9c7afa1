"""The table that the claims are entered in."""

from ...base import Claims
from ..planning.planner import Launcher

CLAIMS: Claims[Launcher] = Claims()
