"""Ops with the names and the meaning that they have in Paddle's PIR, as Paddle 2.6.2 computes them on a CPU.

Each is one function: the signature is its schema, and the body decomposes it into primitives.
The ops are public. Any other name that can be reached here is internal.
"""

from ..opdef import publish_ops
from .activation import *
from .antialiasing import *
from .beams import *
from .bessel import *
from .bit_shifts import *
from .boxes import *
from .checks import *
from .choices import *
from .chunks import *
from .complex_numbers import *
from .convolution import *
from .counting import *
from .creation import *
from .cross_entropy import *
from .decoding import *
from .diagonals import *
from .distributed import *
from .distributions import *
from .elementwise import *
from .factors import *
from .floats import *
from .fourier import *
from .fractional_pooling import *
from .graphs import *
from .indexing import *
from .linalg import *
from .loss_scaling import *
from .losses import *
from .masked_rows import *
from .metrics import *
from .negative_sampling import *
from .normalization import *
from .optimizers import *
from .patches import *
from .path_losses import *
from .pooling import *
from .priors import *
from .proposals import *
from .quantization import *
from .random import *
from .rank_tables import *
from .recommending import *
from .reduction import *
from .regions import *
from .rescaling import *
from .reshaping import *
from .resizing import *
from .rnn import *
from .sampling import *
from .sequence_rnn import *
from .sequences import *
from .solvers import *
from .sorting import *
from .special import *
from .summation import *
from .suppression import *
from .updating import *
from .yolo_training import *

# isort: split
from . import _on_complex  # noqa: F401 (it needs every op)

publish_ops(globals())
