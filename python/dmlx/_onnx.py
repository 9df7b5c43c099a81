"""The way in to ONNX import, which needs the optional `onnx` package."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ._device import Device
from ._recipe import Precision

if TYPE_CHECKING:
    from onnx import ModelProto

    from .onnx import Model


def from_onnx(
    model: str | os.PathLike[str] | bytes | ModelProto,
    device: Device | str | None = None,
    *,
    precision: Precision = "float32",
    tune: bool = False,
) -> Model:
    """Loads an ONNX model from a path, bytes or a ModelProto. Call and run it like a Program."""
    from .onnx import Model

    return Model(model, device=device, precision=precision, tune=tune)
