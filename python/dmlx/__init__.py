"""Compile tensor graphs and run them on DirectML, Vulkan or the CPU, NumPy in and out."""

from . import _numpy, _ops, random  # noqa: F401  (`_numpy` gives Expression its methods)
from ._autodiff import grad, stop_gradient, value_and_grad
from ._checks import first_use as _first_use
from ._core import TensorDesc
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
from ._graph import Expression, Graph
from ._graph.sizes import Size
from ._jit import jit
from ._loaders.onnx import from_onnx
from ._loaders.safetensors import read_safetensors
from ._loaders.torch import from_torch
from ._ops import *  # noqa: F403
from ._runtime.binding import BindingTable, Pipeline
from ._runtime.device import Device, DeviceInfo, Tensor, devices
from ._runtime.profile import MemoryUse, Profile, Statistics, StepProfile
from ._runtime.program import Program
from ._runtime.stored import StoredArray
from ._version import __version__ as __version__

Device._check = _first_use.admit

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
    "StoredArray",
    "Tensor",
    "TensorDesc",
    "UnsupportedError",
    "devices",
    "from_onnx",
    "from_torch",
    "grad",
    "jit",
    "random",
    "read_safetensors",
    "stop_gradient",
    "value_and_grad",
]
__all__ += _ops.__all__
