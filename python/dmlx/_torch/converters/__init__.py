"""Importing this fills the table in registry.py."""

from . import elementwise, indexing, layers, random, reductions, shapes, windows

__all__ = ["elementwise", "indexing", "layers", "random", "reductions", "shapes", "windows"]
