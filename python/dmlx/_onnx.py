"""The way in to ONNX import, which needs the optional `onnx` package."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._device import Device
from ._recipe import Precision

if TYPE_CHECKING:
    from .onnx import Model
    from .onnx._reader import ModelLike


def from_onnx(
    model: ModelLike,
    device: Device | str | None = None,
    *,
    precision: Precision = "float32",
    tune: bool = False,
) -> Model:
    """Loads an ONNX model from a path, bytes, a ModelProto or PyTorch's ONNXProgram.

    Call and run it like a Program.
    """
    from .onnx import Model

    return Model(model, device=device, precision=precision, tune=tune)
