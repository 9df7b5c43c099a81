"""Where ONNX Runtime defines its Python classes."""

from .._binding import IOBinding
from .._session import InferenceSession
from .._values import OrtValue

__all__ = ["IOBinding", "InferenceSession", "OrtValue"]
