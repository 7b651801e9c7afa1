"""Ops with the names and the meaning that they have in Paddle's PIR, as Paddle 2.6.2 computes them on a CPU.

Each is one function: the signature is its schema, and the body decomposes it into primitives.
"""

from .activation import *
from .beams import *
from .boxes import *
from .checks import *
from .convolution import *
from .creation import *
from .cross_entropy import *
from .decoding import *
from .elementwise import *
from .indexing import *
from .linalg import *
from .normalization import *
from .pooling import *
from .priors import *
from .proposals import *
from .quantization import *
from .random import *
from .rank_tables import *
from .reduction import *
from .regions import *
from .reshaping import *
from .resizing import *
from .rnn import *
from .sequence_rnn import *
from .sequences import *
from .sorting import *
from .suppression import *
from .updating import *
