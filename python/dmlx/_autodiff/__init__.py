"""Reverse-mode derivatives. The rules use dmlx's own operators, so they nest and run anywhere."""

# Importing these adds their rules.
from . import composites, control, elementwise, layers, movement, reductions, windows  # noqa: F401
from .reverse import vjp
from .transforms import grad, stop_gradient, value_and_grad

__all__ = ["grad", "stop_gradient", "value_and_grad", "vjp"]
