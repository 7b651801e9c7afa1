"""Parameters and marks that many tests share."""

import pytest

BACKENDS = ["numpy", pytest.param("triton", marks=pytest.mark.triton)]
