"""Importing these fills the table in registry.py."""

from . import (  # noqa: F401
    backward,
    elementwise,
    indexing,
    layers,
    random,
    reductions,
    shapes,
    windows,
)
