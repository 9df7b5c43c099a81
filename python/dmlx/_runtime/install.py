"""Finds what the backends load at run time."""

import importlib.util
import os
from pathlib import Path

import platformdirs

from .. import _core

_PACKAGE = Path(_core.__file__).parent
CACHE_FOLDER = Path(os.environ.get("DMLX_CACHE_DIR") or platformdirs.user_cache_dir("dmlx", False))


def slang_library() -> str:
    """A wheel holds the library. A module built with CMake alone uses slangpy's."""
    if chosen := os.environ.get("DMLX_SLANG_LIBRARY"):
        return chosen
    folders = [_PACKAGE]
    # Importing slangpy would take a second, and load graphics libraries that dmlx does not need.
    if (slangpy := importlib.util.find_spec("slangpy")) and slangpy.origin:
        folders.append(Path(slangpy.origin).parent)
    return str(next((path for folder in folders for path in folder.glob("*slang-compiler*")), ""))


def register_paths() -> None:
    _core.set_install_paths(slang_library(), str(_PACKAGE), str(CACHE_FOLDER))
