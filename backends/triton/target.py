"""The GPU that a program is scheduled and compiled for."""

import attrs

from ...ir.errors import IrtoolError


@attrs.frozen
class Target:
    """`shared_bytes` is the most shared memory that one block may ask for."""

    capability: int
    multiprocessors: int
    shared_bytes: int

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"

    @classmethod
    def named(cls, arch: str) -> "Target":
        """The usual GPU of an architecture. What is compiled for it is right on the others too."""
        known = {target.arch: target for target in _USUAL}
        if arch not in known:
            raise IrtoolError(f"unknown architecture '{arch}'; choose from {', '.join(known)}")
        return known[arch]


H100 = Target(90, 132, 232448)
_USUAL = (
    Target(80, 108, 166912),  # A100
    Target(86, 72, 101376),  # A10
    Target(87, 16, 166912),  # Jetson AGX Orin
    Target(89, 58, 101376),  # L4
    H100,
    Target(100, 148, 232448),  # B200
    Target(120, 170, 101376),  # RTX 5090
)
