"""Turns what users pass into the arrays, shapes and names that the core takes."""

import operator
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _core
from .._errors import DTypeError, ShapeError

Array: TypeAlias = NDArray[Any]
ShapeLike: TypeAlias = SupportsIndex | Iterable[SupportsIndex]


def as_dtype(dtype: DTypeLike) -> np.dtype[Any]:
    """The supported type that `dtype` names, in native byte order."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        return _bfloat16()
    try:
        return _supported(dtype := np.dtype(dtype))
    except (TypeError, ValueError):
        raise DTypeError(
            f"the type {dtype} is not supported; use bool, an integer or a float of up to 64 bits"
        ) from None


@cache
def _supported(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.name != "bfloat16" and (dtype.kind not in "biuf" or dtype.itemsize > 8):
        raise TypeError
    return np.dtype(dtype.name)


def _bfloat16() -> np.dtype[Any]:
    try:
        import ml_dtypes
    except ImportError:
        raise DTypeError("bfloat16 needs the ml_dtypes package: pip install ml_dtypes") from None
    dtype: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
    return dtype


def as_shape(shape: ShapeLike) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape if np.iterable(shape) else (shape,)))
    except TypeError:
        raise ShapeError(
            f"a shape holds integers, got {shape!r}; an input's axis may also be a name"
        ) from None
    if any(abs(size) > _core.MAX_TENSOR_BYTES for size in sizes):
        raise ShapeError(f"the shape {sizes} is past the limit of {_core.MAX_TENSOR_BYTES} bytes")
    return sizes


def require_plain_values(value: Any) -> None:
    """Refuses an array whose elements mean something else without its mask or its units."""
    kind = type(value)
    if kind is np.ndarray:
        return
    if isinstance(value, list | tuple):
        for item in value if value and not isinstance(value[0], int | float) else ():
            require_plain_values(item)
    elif isinstance(value, np.ndarray):
        # Importing numpy.ma takes time, and no masked array exists until someone has.
        if (masked := sys.modules.get("numpy.ma")) and isinstance(value, masked.MaskedArray):
            raise DTypeError(
                f"a {kind.__name__} would lose its mask; "
                "pass .filled(value), or .data and .mask as two arrays"
            )
        if kind.__array_ufunc__ is not np.ndarray.__array_ufunc__:
            raise DTypeError(
                f"a {kind.__name__} has its own arithmetic, which would be lost; "
                "pass numpy.asarray of it if that is meant"
            )


def require_plain_operators(value: Any) -> None:
    """Refuses an array that may serve as data, but whose operators are not those of an array."""
    if isinstance(value, np.matrix):
        raise DTypeError("a numpy.matrix has its own * and **; pass numpy.asarray of it, and use @")


def read_array(value: Any) -> Array:
    """Any array-like or DLPack producer, copied only if it must be. Raises what NumPy raises."""
    require_plain_values(value)
    if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(value, torch.Tensor) and value.dtype == torch.bfloat16:
        # NumPy has no bfloat16 of its own, so the elements cross as integers.
        return np.asarray(value.view(torch.int16)).view(_bfloat16())
    return np.asarray(value) if hasattr(value, "__array__") else np.from_dlpack(value)


def as_array(value: Any, name: str) -> Array:
    """The argument `name` as an array of numbers."""
    try:
        array = read_array(value)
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


def admits(declared: tuple[Any, ...], shape: tuple[int, ...]) -> bool:
    """Whether `shape` has the rank and the fixed sizes of one whose other axes vary."""
    return declared == shape or (
        len(declared) == len(shape)
        and all(a == b or not isinstance(a, int) for a, b in zip(declared, shape, strict=True))
    )


def conform(value: Any, shape: tuple[Any, ...], dtype: np.dtype[Any], name: str) -> Array:
    """An argument as the plain array that a parameter needs."""
    array = as_array(value, name)
    if not admits(shape, array.shape):
        raise ShapeError(f"{name!r} must have the shape {shape}, not {array.shape}")
    return convert(array, dtype, name)
