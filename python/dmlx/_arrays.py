"""Turns what users pass into the arrays, shapes and names that the core takes."""

import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _core
from ._errors import DTypeError, ShapeError

Array: TypeAlias = NDArray[Any]
ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex]


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """The supported type that `dtype` names, in native byte order."""
    try:
        if isinstance(dtype, str) and dtype == "bfloat16":
            import ml_dtypes  # noqa: F401  (it teaches NumPy the name)
        return _core.TensorDesc(np.dtype(dtype), ()).dtype
    except (TypeError, ImportError) as error:
        raise DTypeError(str(error)) from None


def as_shape(shape: ShapeLike) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    except TypeError:
        raise ShapeError(
            f"a shape holds integers, got {shape!r}; for sizes that vary, use dmlx.jit"
        ) from None
    if any(abs(size) > _core.MAX_TENSOR_BYTES for size in sizes):
        raise ShapeError(f"the shape {sizes} is past the limit of {_core.MAX_TENSOR_BYTES} bytes")
    return sizes


def as_array(value: Any, name: str) -> Array:
    """Any array-like or DLPack producer as an array of numbers, copied only if it must be."""
    try:
        only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if only_dlpack else np.asarray(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise DTypeError(f"{name!r} cannot be read as an array: {error}") from error
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise DTypeError(
            f"{name!r} must hold real numbers, got a {type(value).__name__} of {array.dtype}"
        )
    return array


def convert(array: Array, dtype: np.dtype[Any], name: str) -> Array:
    """A contiguous, aligned array of `dtype`. Floats may round; integers must keep their values."""
    if array.dtype == dtype:
        return np.require(array, requirements=("C", "A"))
    is_exact = array.dtype.kind in "biu"
    if not is_exact and dtype.kind in "biu" and array.size:
        raise DTypeError(
            f"{name!r} must be {dtype}, got {array.dtype}: converting could drop a fraction, "
            f"so use .astype(np.{dtype}) if that is meant"
        )
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        if is_exact:
            changed = (result.astype(array.dtype) != array) | (
                result.astype(np.float64) != array.astype(np.float64)
            )
            if changed.any():
                raise DTypeError(
                    f"{name!r} must be {dtype}, which cannot hold the value {array[changed][0]}"
                )
    return result


def conform(value: Any, shape: tuple[int, ...], dtype: np.dtype[Any], name: str) -> Array:
    """An argument as the plain array that a parameter needs."""
    array = as_array(value, name)
    if array.shape != shape:
        raise ShapeError(f"{name!r} must have the shape {shape}, not {array.shape}")
    return convert(array, dtype, name)
