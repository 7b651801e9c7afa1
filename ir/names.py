"""Variable names that have a meaning."""

# The state of the random numbers: one int64, which a program that draws any advances at each run.
SEED = "@SEED@"
# A replica's share of the batch, by which it scales its gradients.
SHARE = "@SHARE@"
_GRADIENT = "@GRAD"


def gradient_name(name: str) -> str:
    return name + _GRADIENT


def gradient_of(name: str) -> str | None:
    """The variable or slot whose gradient `name` is, or is one term of. `None` for any other name."""
    variable, mark, rest = name.rpartition(_GRADIENT)
    return variable.removesuffix("@dy2static") if mark and rest[:1] in ("", "@", "_") else None


def stream_of(name: str) -> int:
    """The number of a variable's own stream of random numbers."""
    import hashlib

    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])
