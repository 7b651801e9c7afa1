"""The GPU that a program is scheduled and compiled for."""

import functools

import attrs

from ...ir.errors import IrtoolError


@attrs.frozen
class Rates:
    """As published. `half_flops` is for one multiprocessor in one clock: dense, 16-bit, and summed in float32."""

    hertz: float
    half_flops: int
    bytes_per_second: float


@attrs.frozen
class Target:
    """`shared_bytes` is the most shared memory that one block may ask for."""

    capability: int
    multiprocessors: int
    shared_bytes: int

    @property
    def arch(self) -> str:
        return f"sm_{self.capability}"

    @property
    def has_warpgroups(self) -> bool:
        """Whether its tensor cores are at their fastest only on tiles that four warps share."""
        return self.capability // 10 in (9, 10)

    @property
    def split_programs(self) -> int:
        """Up to how many programs share the work of a product with few tiles."""
        return 2 * self.multiprocessors

    @functools.cached_property
    def _usual(self) -> "Target":
        return min(_USUAL, key=lambda usual: abs(usual.capability - self.capability))

    @functools.cached_property
    def rates(self) -> Rates:
        """Those of the usual GPU of its architecture."""
        return _USUAL[self._usual]

    @property
    def bandwidth(self) -> float:
        """A guess for any GPU but the usual one: in proportion to its multiprocessors."""
        return self.rates.bytes_per_second * self.multiprocessors / self._usual.multiprocessors

    @classmethod
    def named(cls, arch: str) -> "Target":
        """The usual GPU of an architecture. What is compiled for it is right on the others too."""
        known = {target.arch: target for target in _USUAL}
        if arch not in known:
            raise IrtoolError(f"unknown architecture '{arch}'; choose from {', '.join(known)}")
        return known[arch]


H100 = Target(90, 132, 232448)
_USUAL = {
    Target(80, 108, 166912): Rates(1.41e9, 2048, 2039e9),  # A100 SXM, 80 GB
    Target(86, 72, 101376): Rates(1.695e9, 1024, 600e9),  # A10
    Target(87, 16, 166912): Rates(1.3e9, 2048, 205e9),  # Jetson AGX Orin
    Target(89, 58, 101376): Rates(2.04e9, 1024, 300e9),  # L4
    H100: Rates(1.83e9, 4096, 3350e9),  # H100 SXM
    Target(100, 148, 232448): Rates(1.86e9, 8192, 8000e9),  # B200
    Target(120, 170, 101376): Rates(2.41e9, 512, 1792e9),  # RTX 5090
}
