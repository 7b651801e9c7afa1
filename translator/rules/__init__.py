"""The rules from legacy ops to `pd` ops. Importing a module enters its rules in the table."""

from . import creation, elementwise, indexing, layers, quantization, reduction, reshaping, sorting

__all__ = ["creation", "elementwise", "indexing", "layers", "quantization", "reduction", "reshaping", "sorting"]
