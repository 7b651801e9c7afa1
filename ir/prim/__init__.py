"""Primitive ops: what `pd` ops decompose into, and all that a backend has to implement.

Operands are never converted implicitly. Where two symbolic sizes must be equal but cannot be proved so,
building the op also builds a `prim.require`, which is checked when the program runs.
The ops are public. Any other name that can be reached here is internal.
"""

from ..opdef import publish_ops
from .collective import *
from .complex_parts import *
from .contraction import *
from .pointwise import *
from .reduce import *
from .requirements import *
from .scatter import *
from .selection import *
from .sorting import *
from .sources import *
from .views import *

publish_ops(globals())
