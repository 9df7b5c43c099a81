"""The way in to ONNX import, which needs the optional `onnx` package."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._runtime.device import Device
from .._runtime.recipe import Precision, WeightFormat

if TYPE_CHECKING:
    from ..onnx import Model
    from ..onnx._reader import ModelLike


def from_onnx(
    model: ModelLike,
    device: Device | str | None = None,
    *,
    precision: Precision = "float32",
    tune: bool = False,
    weights: WeightFormat = None,
    seed: int | None = None,
) -> Model:
    """Loads an ONNX model from a path, bytes, a ModelProto or PyTorch's ONNXProgram.

    Call and run it like a Program. Its random operators draw anew on each run; with a `seed`, the
    same sequence of runs gives the same numbers.
    """
    from ..onnx import Model

    return Model(model, device=device, precision=precision, tune=tune, weights=weights, seed=seed)
