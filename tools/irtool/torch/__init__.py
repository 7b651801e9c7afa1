"""A program as a layer of torch. What `__all__` lists is public."""

from ._layer import TranslatedLayer

__all__ = ["TranslatedLayer"]
