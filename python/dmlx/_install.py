"""Finds what the backends load at run time."""

import importlib.util
import os
from pathlib import Path

import platformdirs

from . import _core


def _slang_library() -> str:
    # Importing slangpy would take a second, and load graphics libraries that dmlx does not need.
    spec = importlib.util.find_spec("slangpy")
    if spec is None or spec.origin is None:
        return ""
    return str(min(Path(spec.origin).parent.glob("*slang-compiler*"), default=""))


def register_paths() -> None:
    cache = os.environ.get("DMLX_CACHE_DIR") or platformdirs.user_cache_dir("dmlx", False)
    _core.set_install_paths(
        os.environ.get("DMLX_SLANG_LIBRARY") or _slang_library(),
        str(Path(_core.__file__).parent),
        cache,
    )
