"""Torch tensors as NumPy arrays and back, over the same memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

from .._ops.dtypes import DType
from .._runtime.arrays import Array, as_dtype


@cache
def numpy_type(dtype: torch.dtype) -> DType:
    return as_dtype(str(dtype).removeprefix("torch."))


def to_array(tensor: torch.Tensor) -> Array:
    tensor = tensor.detach().resolve_neg()
    if tensor.dtype == torch.bfloat16:
        return to_array(tensor.view(torch.int16)).view(numpy_type(torch.bfloat16))
    return np.from_dlpack(tensor)  # unlike .numpy(), it leaves the tensor resizable


def to_tensor(array: Array) -> torch.Tensor:
    if array.dtype.kind not in "biuf":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def memory_order(example: torch.Tensor) -> list[int]:
    """The axes of a traced tensor from the outermost in memory. Those of no extent stay put."""
    sizes, strides = _hints(example.shape), _hints(example.stride())
    moving = [axis for axis in range(example.ndim) if sizes[axis] > 1 and strides[axis]]
    ordered = iter(sorted(moving, key=lambda axis: -strides[axis]))
    return [next(ordered) if axis in moving else axis for axis in range(example.ndim)]


def inverse(order: Sequence[int]) -> list[int]:
    return sorted(range(len(order)), key=order.__getitem__)


def _hints(sizes: Sequence[Any]) -> list[int]:
    return [optimization_hint(size, fallback=2) for size in sizes]
