"""The operators and methods of a NumPy array, as an Expression has them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, Self, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

# What the methods call. Operators are written in terms of Expression, so `_numpy` fills this in.
FUNCTIONS: dict[str, Callable[..., Any]] = {}

_Array = TypeVar("_Array", bound="ArrayMethods")


def _forward(name: str) -> Callable[[_Array, Any], _Array]:
    return lambda self, other: FUNCTIONS[name](self, other)


def _reflected(name: str) -> Callable[[_Array, Any], _Array]:
    return lambda self, other: FUNCTIONS[name](other, self)


class _Method(Protocol):
    def __get__(self, instance: _Array, owner: Any) -> Callable[..., _Array]: ...


def _method(name: str) -> _Method:
    def method(self: ArrayMethods, *args: Any, **kwargs: Any) -> Any:
        return FUNCTIONS["call"](name, FUNCTIONS[name], (self, *args), kwargs)

    method.__name__, method.__doc__ = name, f"`dmlx.{name}` of this expression."
    return method


class ArrayMethods:
    """The part of Expression that only names a function."""

    __slots__ = ()

    def _through(self, name: str, *args: Any, **kwargs: Any) -> Self:
        result: Self = FUNCTIONS[name](self, *args, **kwargs)
        return result

    @property
    def T(self) -> Self:
        """This expression with its axes reversed."""
        return self._through("transpose")

    @property
    def mT(self) -> Self:
        """This expression with its last two axes exchanged."""
        return self._through("matrix_transpose")

    @property
    def real(self) -> Self:
        """The real part."""
        return self._through("real")

    @property
    def imag(self) -> Self:
        """The imaginary part."""
        return self._through("imag")

    def conj(self) -> Self:
        """The complex conjugate."""
        return self._through("conjugate")

    conjugate = conj

    def reshape(self, *shape: Any, order: str = "C") -> Self:
        """`dmlx.reshape`, with the sizes as one tuple or as separate arguments."""
        return self._through("reshape", shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Self:
        """`dmlx.transpose`, with the axes as one tuple or as separate arguments."""
        order = axes[0] if len(axes) == 1 else axes or None
        return self._through("transpose", order)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Self:
        """`dmlx.astype` of this expression."""
        return self._through("astype", dtype, copy=copy)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Self:
        """`dmlx.flatten` of this expression."""
        return self._through("flatten", start_dim, end_dim)

    all = _method("all")
    any = _method("any")
    argmax = _method("argmax")
    argmin = _method("argmin")
    argsort = _method("argsort")
    clip = _method("clip")
    cumprod = _method("cumprod")
    cumsum = _method("cumsum")
    diagonal = _method("diagonal")
    dot = _method("dot")
    max = _method("max")
    mean = _method("mean")
    min = _method("min")
    nonzero = _method("nonzero")
    prod = _method("prod")
    ravel = _method("ravel")
    repeat = _method("repeat")
    round = _method("round")
    squeeze = _method("squeeze")
    std = _method("std")
    sum = _method("sum")
    swapaxes = _method("swapaxes")
    take = _method("take")
    trace = _method("trace")
    var = _method("var")
    view = _method("bitcast")

    __add__, __radd__ = _forward("add"), _reflected("add")
    __sub__, __rsub__ = _forward("subtract"), _reflected("subtract")
    __mul__, __rmul__ = _forward("multiply"), _reflected("multiply")
    __truediv__, __rtruediv__ = _forward("divide"), _reflected("divide")
    __floordiv__, __rfloordiv__ = _forward("floor_divide"), _reflected("floor_divide")
    __mod__, __rmod__ = _forward("remainder"), _reflected("remainder")
    __pow__, __rpow__ = _forward("power"), _reflected("power")
    __matmul__, __rmatmul__ = _forward("matmul"), _reflected("matmul")
    __and__, __rand__ = _forward("bitwise_and"), _reflected("bitwise_and")
    __or__, __ror__ = _forward("bitwise_or"), _reflected("bitwise_or")
    __xor__, __rxor__ = _forward("bitwise_xor"), _reflected("bitwise_xor")
    __lshift__, __rlshift__ = _forward("left_shift"), _reflected("left_shift")
    __rshift__, __rrshift__ = _forward("right_shift"), _reflected("right_shift")
    __lt__, __le__ = _forward("less"), _forward("less_equal")
    __gt__, __ge__ = _forward("greater"), _forward("greater_equal")

    def __eq__(self, other: Any) -> Self:  # type: ignore[override]
        return NotImplemented if _is_foreign(other) else self._through("equal", other)

    def __ne__(self, other: Any) -> Self:  # type: ignore[override]
        return NotImplemented if _is_foreign(other) else self._through("not_equal", other)

    __hash__ = object.__hash__

    def __divmod__(self, other: Any) -> tuple[Self, Self]:
        return cast(tuple[Self, Self], FUNCTIONS["divmod"](self, other))

    def __rdivmod__(self, other: Any) -> tuple[Self, Self]:
        return cast(tuple[Self, Self], FUNCTIONS["divmod"](other, self))

    def __neg__(self) -> Self:
        return self._through("negative")

    def __pos__(self) -> Self:
        return self._through("positive")

    def __abs__(self) -> Self:
        return self._through("absolute")

    def __invert__(self) -> Self:
        return self._through("invert")

    def __getitem__(self, key: Any) -> Self:
        return self._through("getitem", key)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return FUNCTIONS["call_ufunc"](ufunc, method, inputs, options)

    def __array_function__(
        self, function: Any, types: Any, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        return FUNCTIONS["call_function"](function, self, arguments, options)


def _is_foreign(value: object) -> bool:
    """Whether `==` should fall back to identity, as in `x in (None, "auto")`."""
    return value is None or value is Ellipsis or isinstance(value, str)
