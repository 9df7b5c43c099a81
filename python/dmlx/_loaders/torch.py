"""The way in to PyTorch import, which needs the optional `torch` package."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .._errors import ArgumentError
from .._runtime.device import Device
from .._runtime.recipe import Options, Precision, WeightFormat

if TYPE_CHECKING:
    from .._torch.exported import Model


def from_torch(
    model: Any,
    example_inputs: Any = None,
    device: Device | str | None = None,
    *,
    dynamic_shapes: Any = None,
    precision: Precision = "float32",
    tune: bool = False,
    weights: WeightFormat = None,
) -> Model:
    """Loads a `torch.nn.Module`, or an `ExportedProgram`, for inference. Call it like the module.

    A module needs `example_inputs`: a tensor, a tuple of arguments, or a dict of them by name.
    `dynamic_shapes` says which of their sizes vary, as for `torch.export.export`.
    """
    from .._torch.exported import ExportedProgram, Model, export  # type: ignore[attr-defined]

    options = Options(precision, tune, weights)
    if not isinstance(model, ExportedProgram):
        return Model(export(model, example_inputs, dynamic_shapes), model, device, options)
    if example_inputs is not None or dynamic_shapes is not None:
        raise ArgumentError("an ExportedProgram has its own example_inputs and dynamic_shapes")
    return Model(model, None, device, options)
