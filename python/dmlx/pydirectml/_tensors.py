"""Tensor descriptions, and the arrays that go in and come out."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .._errors import ArgumentError, DTypeError, ShapeError
from .._ops.building import at_least
from ._enums import TensorDataType, TensorFlags, member


def counts(values: Sequence[int], name: str, minimum: int = 0) -> tuple[int, ...]:
    return tuple([at_least(minimum, value, name) for value in values])


def packed_strides(sizes: Sequence[int]) -> tuple[int, ...]:
    return tuple([math.prod(sizes[axis + 1 :]) for axis in range(len(sizes))])


class Dimensions(list[int]):
    """Sizes or strides. Any sequence of integers serves in its place."""


class TensorPolicy(Enum):
    """A layout: `default` is row-major, and `interleaved_channel` stores NCHW sizes as NHWC."""

    default = 0
    interleaved_channel = 1

    def _strides(self, sizes: tuple[int, ...]) -> tuple[int, ...] | None:
        if self is TensorPolicy.default:
            return None
        batch, *rest = packed_strides((*sizes[:1], *sizes[2:], *sizes[1:2]))
        return (batch, *rest[-1:], *rest[:-1])


class TensorDesc:
    """A tensor's type, sizes and layout in its buffer. Strides count elements.

    TensorDesc(data_type, sizes, tensor_policy=TensorPolicy.default)
    TensorDesc(data_type, flags, sizes, tensor_policy=TensorPolicy.default)
    TensorDesc(data_type, sizes, strides)
    TensorDesc(data_type, flags, sizes, strides, total_tensor_size_in_bytes,
               guaranteed_base_offset_alignment)
    """

    def __init__(self, data_type: TensorDataType, *args: Any, **kwargs: Any) -> None:
        self._data_type = member(TensorDataType, data_type)
        if self._data_type is TensorDataType.UNKNOWN:
            raise DTypeError("a tensor cannot have the type UNKNOWN")
        self._dtype = np.dtype(self._data_type.name.lower())
        if not (args and isinstance(args[0], int)):
            args = (kwargs.pop("flags", TensorFlags.NONE), *args)
        self._lay_out(*args, **kwargs)

    def _lay_out(
        self,
        flags: TensorFlags,
        sizes: Sequence[int],
        strides: Sequence[int] | TensorPolicy | None = None,
        total_tensor_size_in_bytes: int | None = None,
        guaranteed_base_offset_alignment: int = 0,
        *,
        tensor_policy: TensorPolicy = TensorPolicy.default,
    ) -> None:
        self._flags = member(TensorFlags, flags)
        self._shape = counts(sizes, "a size", 1)
        if not self._shape:
            raise ShapeError("a tensor needs at least one size; a scalar is [1]")
        layout = tensor_policy if strides is None else strides
        self._strides = (
            layout._strides(self._shape)
            if isinstance(layout, TensorPolicy)
            else counts(layout, "a stride")
        )
        self._steps = packed_strides(self._shape) if self._strides is None else self._strides
        if len(self._steps) != len(self._shape):
            raise ShapeError(f"the sizes {self.sizes} and strides {self.strides} differ in length")
        # The elements from the first to the last, gaps included.
        self._span = 1 + sum((n - 1) * s for n, s in zip(self._shape, self._steps, strict=True))
        needed = -(-self._span * self._dtype.itemsize // 4) * 4
        self._bytes = needed if total_tensor_size_in_bytes is None else total_tensor_size_in_bytes
        if self._bytes < needed:
            raise ShapeError(f"{self} spans {needed} bytes, but its buffer has {self._bytes}")
        self._alignment = guaranteed_base_offset_alignment

    @property
    def data_type(self) -> TensorDataType:
        """The type of the elements."""
        return self._data_type

    @property
    def flags(self) -> TensorFlags:
        """Whether the tensor is a weight."""
        return self._flags

    @property
    def sizes(self) -> list[int]:
        """The shape."""
        return list(self._shape)

    @property
    def strides(self) -> list[int] | None:
        """The strides in elements, or None for the row-major layout."""
        return None if self._strides is None else list(self._strides)

    @property
    def total_tensor_size_in_bytes(self) -> int:
        """The size of the buffer: by default the least multiple of 4 that holds the elements."""
        return self._bytes

    @property
    def guaranteed_base_offset_alignment(self) -> int:
        """As it was given. It has no effect, since dmlx places the buffers itself."""
        return self._alignment

    def __repr__(self) -> str:
        shape = ",".join(map(str, self._shape))
        return (
            f"dml.TensorDesc of type {self.data_type:d} and shape [{shape}] "
            f"with flags {self.flags:d}"
        )


class TensorData(np.ndarray[Any, np.dtype[Any]]):
    """A result of `Device.compute`, which is a NumPy array. TensorData(data) copies as float32."""

    def __new__(cls, data: ArrayLike) -> TensorData:
        return np.array(data, np.float32, order="C").view(cls)


def buffer_from(data: ArrayLike, desc: TensorDesc) -> NDArray[np.uint8]:
    """A copy of `data` as the bytes of the tensor's buffer."""
    array = np.asarray(data)
    if array.dtype.kind not in "biuf":
        raise DTypeError(f"cannot bind data of type {array.dtype}")
    capacity = desc._bytes // desc._dtype.itemsize
    fits = desc._span <= array.size <= capacity
    # PyDirectML takes only float32, so programs pass other types disguised as that.
    disguised = array.dtype == np.float32 and array.nbytes == desc._bytes
    buffer = np.zeros(desc._bytes, np.uint8)
    if disguised and (desc._dtype.itemsize == 4 or not fits):
        buffer[:] = array.ravel().view(np.uint8)
    elif fits:
        elements = buffer[: array.size * desc._dtype.itemsize].view(desc._dtype)
        _convert(array.ravel(), elements)
    else:
        raise ShapeError(
            f"cannot bind {array.size} elements to {desc}, whose buffer holds {capacity}"
        )
    return buffer


def _convert(source: NDArray[Any], target: NDArray[Any]) -> None:
    with np.errstate(invalid="ignore", over="ignore"):
        target[:] = source
    if target.dtype.kind != "f" and not np.array_equal(source, target):
        raise ArgumentError(f"cannot bind the data as {target.dtype} without changing its values")


def result_from(buffer: NDArray[Any], desc: TensorDesc) -> TensorData:
    """The elements that `desc` picks out of the contiguous `buffer`."""
    missing = desc._span * desc._dtype.itemsize - buffer.nbytes
    if missing > 0:
        buffer = np.pad(buffer.ravel().view(np.uint8), (0, missing))
    strides = [step * desc._dtype.itemsize for step in desc._steps]
    return np.ndarray(desc._shape, desc._dtype, buffer, 0, strides).view(TensorData)
