"""What a user may choose about the kernels of a model."""

from collections.abc import Iterable

import attrs

from ...ir.errors import IrtoolError
from ...ir.types import DType

HALF_DTYPES = {"fp16": DType.f16, "bf16": DType.bf16}
PRECISIONS = ("fp32", "tf32", *HALF_DTYPES)
BATCHES = (1, 8, 32)
OPTIMISATIONS = {
    "half-storage": "With fp16 or bf16, store weights and activations in 16 bits, and do not only multiply in them",
    "depthwise-fusion": "Compute a depthwise convolution inside the 1x1 convolution that reads it",
    "gate-fusion": "Compute a squeeze-and-excitation gate in one kernel, and apply it inside the next product",
    "padded-stems": "Pad the few channels of an image, so that the first convolution loads 16 bytes at a time",
    "mask-skipping": "In attention, skip the last blocks of keys if a mask hides them",
    "operand-transposes": "Transpose the right side of a float32 product once, where each program would conflict",
    "launch-overlap": "On sm_90 and later, start each kernel while the one before it is ending",
    "tile-model": "Choose tiles by a cost model and for several batch sizes, and not by fixed rules for a batch of 1",
}


def _names(given: str | Iterable[str]) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given)


@attrs.frozen
class Options:
    """`keep_fp32` names ops that a half precision leaves alone, and `without` the optimisations that are off."""

    precision: str = "fp32"
    keep_fp32: tuple[str, ...] = attrs.field(default=(), converter=_names)
    without: tuple[str, ...] = attrs.field(default=(), converter=_names)

    def __attrs_post_init__(self) -> None:
        if self.precision not in PRECISIONS:
            raise IrtoolError(f"the precision must be one of {', '.join(PRECISIONS)}, not '{self.precision}'")
        for name in self.without:
            if name not in OPTIMISATIONS:
                raise IrtoolError(f"there is no optimisation '{name}'; choose from {', '.join(OPTIMISATIONS)}")
        if self.keep_fp32 and self.precision not in HALF_DTYPES:
            raise IrtoolError(f"ops can be kept in float32 at the precisions fp16 and bf16, not at {self.precision}")
        if self.keep_fp32 and not self.uses("half-storage"):
            raise IrtoolError("ops are kept in float32 by the optimisation half-storage, which is turned off")

    def as_json(self) -> dict[str, object]:
        return {"precision": self.precision, "keep_fp32": list(self.keep_fp32), "without": list(self.without)}

    def uses(self, optimisation: str) -> bool:
        assert optimisation in OPTIMISATIONS
        return optimisation not in self.without

    @property
    def half(self) -> DType | None:
        """The 16-bit type that tensors are stored in, if any."""
        return HALF_DTYPES.get(self.precision) if self.uses("half-storage") else None

    @property
    def batches(self) -> tuple[int, ...]:
        """The sizes that choices are weighed for, where an input's first axis has none."""
        return BATCHES if self.uses("tile-model") else (1,)

    @property
    def is_plain(self) -> bool:
        """Whether every optimisation is off. The kernels are then those of format version 1, names and all."""
        return set(self.without) == set(OPTIMISATIONS)


DEFAULTS = Options()
