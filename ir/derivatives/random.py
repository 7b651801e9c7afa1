"""As in Paddle, no gradient passes from these draws to the parameters of their distributions."""

from .. import pd
from ._table import derivative

for _draw in pd.poisson, pd.binomial, pd.standard_gamma, pd.dirichlet:
    derivative(_draw)
