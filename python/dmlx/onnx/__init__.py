"""ONNX import. `dmlx.from_onnx` makes a `Model`; `dmlx.onnx.backend` is ONNX's own interface."""

try:
    from . import _converters  # noqa: F401  (it registers them)
except ModuleNotFoundError as error:
    error.add_note("ONNX import needs the onnx package: pip install onnx")
    raise

from . import backend
from ._ir import ValueInfo
from ._model import Model

__all__ = ["Model", "ValueInfo", "backend"]
