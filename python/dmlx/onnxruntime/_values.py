"""OrtValue: an array on the host, or a Tensor on a GPU."""

from __future__ import annotations

import ctypes
import math
import weakref
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike
from onnx import helper

from .._runtime.arrays import Array, as_array, as_dtype, as_shape, conform
from .._runtime.device import Device, Tensor
from ..onnx._types import dtype_of, type_name
from . import _errors, _providers

Data: TypeAlias = Array | Tensor

_GPU_NAMES = ("cuda", "dml", "gpu", "webgpu", "rocm")

# A GPU's memory has no address that a program could use, so `data_ptr` gives keys of this table.
_TENSORS: weakref.WeakValueDictionary[int, Tensor] = weakref.WeakValueDictionary()


def type_text(dtype: np.dtype[Any] | None) -> str:
    """As in "tensor(float)"."""
    return f"tensor({type_name(0 if dtype is None else helper.np_dtype_to_tensor_dtype(dtype))})"


def _element_type(given: DTypeLike | int) -> np.dtype[Any]:
    return dtype_of(given) if isinstance(given, int) else as_dtype(given)


def place(device_type: str, device_id: int) -> Device | None:
    """A GPU, or None for the host."""
    if device_type.lower() in ("cpu", "cuda_pinned"):
        return None
    if device_type.lower() not in _GPU_NAMES:
        raise _errors.InvalidArgument(f"{device_type!r} is not 'cpu' or one of {_GPU_NAMES}")
    return _providers.gpu(device_id)


def moved(data: Data, device: Device | None) -> Data:
    """`data` on a GPU or on the host, copied only if it is elsewhere."""
    if device is None:
        return np.asarray(data)
    return data if isinstance(data, Tensor) and data.device == device else device.tensor(data)


def at_pointer(device_type: str, element_type: Any, shape: Sequence[int], pointer: int) -> Data:
    """The memory that `data_ptr` gave, or any on the host. Its owner must keep it alive."""
    dtype, shape = _element_type(element_type), as_shape(shape)
    if (tensor := _TENSORS.get(pointer)) is not None:
        if (tensor.dtype, tensor.shape) != (dtype, shape):
            raise _errors.InvalidArgument(f"{tensor!r} cannot be bound as {dtype}{shape}")
        return tensor
    if device_type.lower() != "cpu":
        raise _errors.NotImplemented(
            "dmlx cannot use another library's GPU memory: bind an OrtValue"
        )
    if 0 in shape:
        return np.empty(shape, dtype)
    if not pointer or min(shape, default=0) < 0:
        raise _errors.InvalidArgument(f"there is no {dtype}{shape} at the address {pointer!r}")
    memory = (ctypes.c_byte * (math.prod(shape) * dtype.itemsize)).from_address(pointer)
    return np.frombuffer(memoryview(memory), dtype).reshape(shape)


class OrtValue:
    """A tensor that stays where it is between runs. On the host it shares an array's memory."""

    def __init__(self, data: Data, device_name: str = "cuda") -> None:
        self._data = data
        self._device_name = device_name.lower() if isinstance(data, Tensor) else "cpu"

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: Array, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """Any GPU's `device_type`, such as "cuda" or "dml", means dmlx's GPUs."""
        array = np.require(as_array(numpy_obj, "numpy_obj"), requirements="C")
        return cls(moved(array, place(device_type, device_id)), device_type)

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: DTypeLike | int,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> OrtValue:
        """Zeros, of a NumPy type or one of ONNX's codes."""
        zeros = np.zeros(as_shape(shape), _element_type(element_type))
        return cls.ortvalue_from_numpy(zeros, device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """Shares the memory of a tensor on the host."""
        return cls(np.from_dlpack(data))

    def numpy(self) -> Array:
        """The values: on the host the array itself, and from a GPU a copy."""
        return np.asarray(self._data)

    def update_inplace(self, data: Array | OrtValue) -> None:
        """Replaces the values by others of the same shape."""
        values = conform(data, self._data.shape, self._data.dtype, "data")
        if isinstance(self._data, Tensor):
            self._data.write(values)
        else:
            self._data[...] = values

    def data_ptr(self) -> int:
        """For `bind_input` and `bind_output`. Only on the host is it an address."""
        if isinstance(self._data, Tensor):
            _TENSORS[id(self._data)] = self._data
            return id(self._data)
        return int(self._data.ctypes.data)

    def device_name(self) -> str:
        """The name under which it was placed, such as "cpu" or "cuda"."""
        return self._device_name

    def shape(self) -> list[int]:
        """The size of each axis."""
        return list(self._data.shape)

    def data_type(self) -> str:
        """Such as "tensor(float)"."""
        return type_text(self._data.dtype)

    def element_type(self) -> int:
        """ONNX's code for the type."""
        return int(helper.np_dtype_to_tensor_dtype(self._data.dtype))

    def tensor_size_in_bytes(self) -> int:
        """The bytes that the elements take."""
        return self._data.nbytes

    def has_value(self) -> bool:
        """Always true."""
        return True

    def is_tensor(self) -> bool:
        """Always true."""
        return True

    def is_sparse_tensor(self) -> bool:
        """Always false."""
        return False

    def is_tensor_sequence(self) -> bool:
        """Always false."""
        return False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self._data, dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return self._data.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._data.__dlpack_device__()
