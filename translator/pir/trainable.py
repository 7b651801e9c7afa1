"""Which weights `paddle.jit.load` should offer to an optimiser."""

import re

from ...ir.program import Program
from ...ir.trainable import trainable_parameters

QUANTISERS = re.compile(r"fake_\w+|\w*quantize_linear|moving_average_abs_max_scale")


def trainable_weights(program: Program) -> set[str]:
    """The program must not have been lowered: only whole ops tell a weight from a statistic, such as a scale."""
    quantisers = [op for op in program.body.walk() if QUANTISERS.fullmatch(op.name.removeprefix("pd."))]
    scales = {value for op in quantisers for value in op.operands[1:]}
    weights = program.parameters
    return {name for name in trainable_parameters(program) if weights[name] not in scales}
