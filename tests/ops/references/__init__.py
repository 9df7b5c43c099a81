"""Naive NumPy forms of the operators that NumPy lacks, under dmlx's names."""

from .control import *  # noqa: F403
from .formulas import *  # noqa: F403
from .indexed import *  # noqa: F403
from .sampled import *  # noqa: F403
from .windowed import *  # noqa: F403
