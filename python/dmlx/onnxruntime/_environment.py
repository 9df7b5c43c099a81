"""What ONNX Runtime sets for the whole process."""

import logging
from dataclasses import dataclass

from .._version import __version__
from ._errors import InvalidArgument

_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)


@dataclass
class _Defaults:
    seed: int | None = None


defaults = _Defaults()


def get_version_string() -> str:
    """The version of ONNX Runtime whose interface this follows."""
    return "1.32.0"


def get_build_info() -> str:
    """Says that this is dmlx."""
    return f"dmlx {__version__}, with the interface of ONNX Runtime {get_version_string()}"


def set_seed(seed: int) -> None:
    """Makes the random operators of sessions created from now on repeat their numbers."""
    defaults.seed = seed % 2**64


def set_default_logger_severity(severity: int) -> None:
    """Sets the level of the `dmlx` logger, from 0 (verbose) to 4 (fatal)."""
    if severity not in range(len(_LEVELS)):
        raise InvalidArgument(f"a severity is from 0 to 4, not {severity!r}")
    logging.getLogger("dmlx").setLevel(_LEVELS[severity])


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: dmlx's verbose level has no degrees."""


def enable_telemetry_events() -> None:
    """Has no effect: dmlx has no telemetry."""


def disable_telemetry_events() -> None:
    """Has no effect: dmlx has no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect: dmlx needs none of these libraries."""
