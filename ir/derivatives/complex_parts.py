"""As in Paddle, the gradient of a complex number has those of its two parts as its parts."""

from collections.abc import Sequence

from .. import pd, prim
from ..core import Value
from ._table import derivative


def _transformed_back(g: Sequence[Value], axis: int) -> tuple[Value, Value]:
    """Swapping the parts before and after turns the forward transform into the backward one."""
    of_imag, of_real = prim.fourier(g[1], g[0], axis=axis)
    return of_real, of_imag


derivative(prim.complex, real=lambda g, out, **_: pd.real(g), imag=lambda g, out, **_: pd.imag(g))
derivative(prim.real, x=lambda g, out, x: pd.complex(g, pd.full_like(g, 0)))
derivative(prim.imag, x=lambda g, out, x: pd.complex(pd.full_like(g, 0), g))
derivative(
    prim.fourier,
    real=lambda g, out, axis, **_: _transformed_back(g, axis)[0],
    imag=lambda g, out, axis, **_: _transformed_back(g, axis)[1],
)
