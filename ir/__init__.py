"""The SSA IR. What `__all__` lists is public, along with the ops in `pd` and `prim`; the modules are internal."""

from . import pd, prim
from .builtin import if_else, parameter, scan, set_parameter, while_loop
from .core import Block, Location, Op, Value
from .custom import register_gradient, register_host_op, register_op
from .errors import IrtoolError
from .opdef import fresh_size
from .parser import parse
from .program import Program
from .sizes import symbol
from .types import DType, TensorType
from .verifier import verify

__all__ = [
    "Block",
    "DType",
    "IrtoolError",
    "Location",
    "Op",
    "Program",
    "TensorType",
    "Value",
    "fresh_size",
    "if_else",
    "parameter",
    "parse",
    "pd",
    "prim",
    "register_gradient",
    "register_host_op",
    "register_op",
    "scan",
    "set_parameter",
    "symbol",
    "verify",
    "while_loop",
]
