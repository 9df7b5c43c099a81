"""Converters by subject. Importing this package fills `_registry.CONVERTERS`."""

from . import (  # noqa: F401
    attention,
    contrib,
    control,
    elementwise,
    indexing,
    linear,
    norms,
    quantized,
    random,
    recurrent,
    reductions,
    sampling,
    sequences,
    shapes,
    signal,
    size_arithmetic,
    windows,
)
