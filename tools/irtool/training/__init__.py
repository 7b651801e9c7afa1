"""Building, initialising and running training programs. What `__all__` lists is public."""

from ._checkpoints import load_state, save_state
from ._graph import Graph, Variable
from ._initializers import Assign, Constant, Kaiming, Normal, TruncatedNormal, Uniform, Xavier
from ._optimizers import SGD, Adagrad, Adam, AdamW, Group, Lamb, Momentum, RMSProp
from ._startup import initialize
from ._trainer import Trainer

__all__ = [
    "SGD", "Adagrad", "Adam", "AdamW", "Assign", "Constant", "Graph", "Group", "Kaiming", "Lamb", "Momentum", "Normal",
    "RMSProp", "Trainer", "TruncatedNormal", "Uniform", "Variable", "Xavier", "initialize", "load_state", "save_state",
]  # fmt: skip
