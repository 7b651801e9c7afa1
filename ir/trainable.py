"""Which of a program's weights an optimiser should change."""

from . import pd
from .program import Program
from .types import FLOATS


def trainable_parameters(program: Program) -> list[str]:
    """Those declared trainable. A legacy file does not say, so there it is every float but a running statistic."""
    statistics = {
        op[name]
        for op in program.body.walk()
        if op.definition in (pd.batch_norm, pd.batch_norm_)
        for name in ("mean", "variance")
    }
    declared = {name: value.op["trainable"] for name, value in program.parameters.items() if value.op}
    guesses = {name: value.dtype in FLOATS and value not in statistics for name, value in program.parameters.items()}
    return [name for name, trainable in declared.items() if (guesses[name] if trainable is None else trainable)]
