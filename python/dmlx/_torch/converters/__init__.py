"""Importing these fills the table in registry.py."""

from . import (  # noqa: F401
    backward,
    bags,
    complex_numbers,
    elementwise,
    experts,
    indexing,
    layers,
    matrices,
    random,
    recurrent,
    reductions,
    shapes,
    special,
    windows,
)
