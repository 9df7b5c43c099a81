"""Converters by subject. Importing this package fills `_registry.CONVERTERS`."""

from . import (
    attention,
    control,
    elementwise,
    indexing,
    linear,
    norms,
    quantized,
    recurrent,
    reductions,
    sampling,
    sequences,
    shapes,
    signal,
    windows,
)

__all__ = [
    "attention",
    "control",
    "elementwise",
    "indexing",
    "linear",
    "norms",
    "quantized",
    "recurrent",
    "reductions",
    "sampling",
    "sequences",
    "shapes",
    "signal",
    "windows",
]
