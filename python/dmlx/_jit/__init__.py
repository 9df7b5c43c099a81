"""`jit`, and what it adds to a graph's expressions: updates, views and frozen surroundings."""

from .function import JitFunction, jit

__all__ = ["JitFunction", "jit"]
