"""An op of irtool's own, which marks where a translation relied on a tensor's having no offsets."""

from ..core import Value
from ..opdef import composite


@composite
def without_lod(x: Value) -> Value:
    """`x` itself. Were it divided into sequences, Paddle would do something else with it here."""
    return x
