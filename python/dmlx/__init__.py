"""Compile tensor graphs and run them on DirectML, Vulkan or the CPU, NumPy in and out."""

from . import _ops, random
from ._autodiff import grad, stop_gradient, value_and_grad
from ._binding import BindingTable, Pipeline
from ._core import TensorDesc
from ._device import Device, DeviceInfo, Tensor, devices
from ._errors import (
    ArgumentError,
    DeviceError,
    DeviceLostError,
    DTypeError,
    Error,
    OutOfMemoryError,
    ShapeError,
    UnsupportedError,
)
from ._expression import Expression
from ._from_torch import from_torch
from ._graph import Graph
from ._jit import jit
from ._onnx import from_onnx
from ._ops import *  # noqa: F403
from ._profile import MemoryUse, Profile, Statistics, StepProfile
from ._program import Program
from ._sizes import Size

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "BindingTable",
    "DTypeError",
    "Device",
    "DeviceError",
    "DeviceInfo",
    "DeviceLostError",
    "Error",
    "Expression",
    "Graph",
    "MemoryUse",
    "OutOfMemoryError",
    "Pipeline",
    "Profile",
    "Program",
    "ShapeError",
    "Size",
    "Statistics",
    "StepProfile",
    "Tensor",
    "TensorDesc",
    "UnsupportedError",
    "devices",
    "from_onnx",
    "from_torch",
    "grad",
    "jit",
    "random",
    "stop_gradient",
    "value_and_grad",
]
__all__ += _ops.__all__
