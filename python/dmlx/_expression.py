"""Expression: a tensor of a graph, with the operators and methods of a NumPy array."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from ._errors import DTypeError

if TYPE_CHECKING:
    from ._graph import Graph
    from ._ops.building import Ints, Operand


_ARRAY_ADVICE = (
    "compile and run it, or use dmlx.stack or dmlx.take; under jit, make an array to fill in "
    "with numpy.zeros(shape, dtype, like=x)"
)


def _forward(name: str) -> Callable[[Expression, Operand], Expression]:
    return lambda self, other: getattr(_ops, name)(self, other)


def _reflected(name: str) -> Callable[[Expression, Operand], Expression]:
    return lambda self, other: getattr(_ops, name)(other, self)


def _method(name: str) -> Callable[..., Expression]:
    def method(self: Expression, *args: Any, **kwargs: Any) -> Expression:
        result: Expression = _ops.numpy_protocol.call(
            name, getattr(_ops, name), (self, *args), kwargs
        )
        return result

    method.__name__, method.__doc__ = name, f"`dmlx.{name}` of this expression."
    return method


class Expression:
    """A tensor that a Graph will compute. It has a shape and a type, but no values yet.

    Operators, indexing and NumPy's own functions work as they do on an array, and add nodes to the
    graph. An expression never changes.

    >>> x = dmlx.Graph().input("x", (8, 3), np.float32)
    >>> np.cos(x[::2] * 2).sum(axis=0)
    Expression(shape=(3,), dtype=float32)
    """

    __slots__ = ("__weakref__", "_graph", "_node", "dtype", "shape")

    def __init__(
        self, graph: Graph, node: int, shape: tuple[int, ...], dtype: np.dtype[Any]
    ) -> None:
        self._graph = graph
        self._node = node
        self.shape = shape
        self.dtype = dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Expression:
        """This expression with its axes reversed."""
        return _ops.transpose(self)

    @property
    def mT(self) -> Expression:
        """This expression with its last two axes exchanged."""
        return _ops.matrix_transpose(self)

    @property
    def real(self) -> Expression:
        """The real part."""
        return _ops.complex_numbers.real(self)

    @property
    def imag(self) -> Expression:
        """The imaginary part."""
        return _ops.complex_numbers.imag(self)

    def conj(self) -> Expression:
        """The complex conjugate."""
        return _ops.complex_numbers.conjugate(self)

    conjugate = conj

    def reshape(self, *shape: Any, order: str = "C") -> Expression:
        """`dmlx.reshape`, with the sizes as one tuple or as separate arguments."""
        return _ops.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def transpose(self, *axes: Any) -> Expression:
        """`dmlx.transpose`, with the axes as one tuple or as separate arguments."""
        order: Ints | None = axes[0] if len(axes) == 1 else axes or None
        return _ops.transpose(self, order)

    def astype(self, dtype: DTypeLike, *, copy: bool = True) -> Expression:
        """`dmlx.astype` of this expression."""
        return _ops.astype(self, dtype, copy=copy)

    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Expression:
        """`dmlx.flatten` of this expression."""
        return _ops.flatten(self, start_dim, end_dim)

    def copy(self, order: str = "C") -> Expression:
        """This expression itself, since it never changes."""
        return self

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

    def __eq__(self, other: Any) -> Expression:  # type: ignore[override]
        return NotImplemented if _is_foreign(other) else _ops.equal(self, other)

    def __ne__(self, other: Any) -> Expression:  # type: ignore[override]
        return NotImplemented if _is_foreign(other) else _ops.not_equal(self, other)

    __hash__ = object.__hash__

    def __divmod__(self, other: Operand) -> tuple[Expression, Expression]:
        return _ops.divmod(self, other)

    def __rdivmod__(self, other: Operand) -> tuple[Expression, Expression]:
        return _ops.divmod(other, self)

    def __neg__(self) -> Expression:
        return _ops.negative(self)

    def __pos__(self) -> Expression:
        return _ops.positive(self)

    def __abs__(self) -> Expression:
        return _ops.absolute(self)

    def __invert__(self) -> Expression:
        return _ops.invert(self)

    def __getitem__(self, key: Any) -> Expression:
        return _ops.indexing.getitem(self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        raise DTypeError(
            "an Expression of a Graph cannot change; write x = dmlx.index_put(x, key, values)"
        )

    def __len__(self) -> int:
        if not self.shape:
            raise DTypeError("an Expression without axes has no length")
        return int(self.shape[0])

    def __iter__(self) -> Iterator[Expression]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> NoReturn:
        self._refuse("a truth value", "to choose by a condition, use dmlx.where or dmlx.cond")

    def __float__(self) -> NoReturn:
        self._refuse("a number", "use dmlx's or NumPy's functions on it, not those of math")

    def __int__(self) -> NoReturn:
        self._refuse("a number", "convert its elements with astype")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        self._refuse("an array", _ARRAY_ADVICE)

    def _refuse(self, what: str, advice: str) -> NoReturn:
        raise DTypeError(f"{self!r} has no values until it runs, so it cannot be {what}; {advice}")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return _ops.numpy_protocol.call_ufunc(ufunc, method, inputs, options)

    def __array_function__(
        self, function: Any, types: Any, arguments: tuple[Any, ...], options: dict[str, Any]
    ) -> Any:
        return _ops.numpy_protocol.call_function(function, self, arguments, options)

    def __repr__(self) -> str:
        return f"Expression(shape={self.shape}, dtype={self.dtype})"


def _is_foreign(value: object) -> bool:
    """Whether `==` should fall back to identity, as in `x in (None, "auto")`."""
    return value is None or value is Ellipsis or isinstance(value, str)


# The operators are written in terms of Expression, so they can load only once it exists.
from . import _ops  # noqa: E402
