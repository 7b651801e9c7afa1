"""A plug-in for `gap`, the global average pool of Paddle's tutorial on custom ops.

Use it with `irtool run MODEL --plugin custom_op.py ...`, or import it before `irtool.load`.
"""

import irtool
from irtool.ir import Value, pd, register_op


@register_op
def gap(x: Value) -> Value:
    """The mean of each channel of a batch of images."""
    return pd.mean(x, [2, 3], keepdim=True)


@irtool.register_rule("gap")
def translate_gap(op: irtool.LegacyOp) -> dict[str, Value]:
    op.ignore("test_attr1", "test_attr2")  # an attribute that is neither read nor ignored is refused
    return {"Out": gap(op["X"])}
