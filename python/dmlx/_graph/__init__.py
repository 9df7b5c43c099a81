"""Graphs of primitives, the expressions in them, and their sizes."""

from .graph import Expression, Graph, Outputs

__all__ = ["Expression", "Graph", "Outputs"]
