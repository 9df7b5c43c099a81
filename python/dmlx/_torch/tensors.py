"""Torch tensors as NumPy arrays and back, over the same memory."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.symbolic_shapes import optimization_hint

from .. import _ops as ops
from .._graph import Expression, Graph
from .._ops.building import is_complex, tensor
from .._ops.complex_numbers import Complex, real
from .._ops.dtypes import BOOL, DType
from .._runtime.arrays import Array, as_dtype


@cache
def numpy_type(dtype: torch.dtype) -> DType:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(name) if name in ("complex64", "complex128") else as_dtype(name)


def torch_type(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)


def typed(value: Any, graph: Graph, dtype: DType) -> Expression:
    """As a tensor of `dtype`. One that is real drops an imaginary part, as in PyTorch."""
    if isinstance(value, complex | np.ndarray) and is_complex(value):
        value = Complex(graph.constant(np.real(value)), graph.constant(np.imag(value)))
    if is_complex(dtype) or (is_complex(value) and dtype == BOOL):
        return ops.astype(tensor(value, graph), dtype)
    return tensor(real(value) if is_complex(value) else value, graph, dtype)


def in_reals(given: torch.Tensor) -> torch.Tensor:
    """A complex tensor crosses as pairs of floats."""
    return torch.view_as_real(given.resolve_conj()) if given.is_complex() else given


def to_array(given: torch.Tensor) -> Array:
    if given.requires_grad or given.is_conj() or given.is_neg():  # asking is much the cheaper
        given = given.detach().resolve_conj().resolve_neg()
    if given.dtype == torch.bfloat16:
        return to_array(given.view(torch.int16)).view(numpy_type(torch.bfloat16))
    return np.from_dlpack(given)  # unlike .numpy(), it leaves the tensor resizable


def to_tensor(array: Array) -> torch.Tensor:
    if array.dtype.kind not in "biufc":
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
