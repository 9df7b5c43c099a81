"""Size: the length of an axis that varies from call to call.

A size that is the same in every call is a plain int, and the functions here take either. Using a
Size as a number, or comparing it, makes a decision that holds only for some calls. That leaves a
guard, and a call that fails one is translated again. A Graph that was built by hand cannot be, so
there a decision is an error. Operators avoid decisions with `same`, `agree` and `at_most`.
"""

from __future__ import annotations

import enum
import operator
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from .. import _core
from .._errors import ArgumentError, ShapeError

if TYPE_CHECKING:
    _Integer = int  # so that one annotation serves shapes of either kind
else:
    _Integer = object

_PACKAGE = str(Path(__file__).parents[1])


class Relation(enum.IntEnum):
    """Of a size to 0, as in src/sizes/values.h."""

    ZERO = 0
    NOT_ZERO = 1
    NOT_NEGATIVE = 2


class UndecidedError(ShapeError):
    """Something needs the value of a size that has none while the graph is built."""


class Names:
    """A graph's named sizes, and their values in the call that it is being built for, if any."""

    def __init__(self) -> None:
        self.by_name: dict[str, _core.Size] = {}
        self.all: list[_core.Size] = []
        self.hints = _core.SizeValues()
        self.axes: set[str] = set()  # the keys of sizes that are some tensor's, so not negative
        self.guards: set[tuple[str, Relation]] = set()
        # Runs the graph so far on that call's inputs, to learn a size that data decides.
        self.measure: Callable[[Size], int] | None = None

    def add(self, name: str, low: float = 0, high: float = _core.MAX_TENSOR_BYTES) -> _core.Size:
        size = _core.named_size(len(self.all), name, low, high)
        assert not isinstance(size, int)
        self.all.append(size)
        return size


class Owner(Protocol):
    """What a Size needs of its Graph."""

    _core: _core.Graph
    _label: str
    _names: Names


def _arithmetic(function: Callable[[int, int], Any], reflected: bool = False) -> Any:
    def method(self: Size, other: Any) -> Any:
        pair = (other, self) if reflected else (self, other)
        if isinstance(other, Size | int | np.integer):
            return function(*pair)
        if isinstance(other, float):
            return getattr(operator, function.__name__.strip("_"))(*map(_pinned, pair))
        return NotImplemented

    return method


def _as_number(function: Callable[[Any, Any], Any], reflected: bool = False) -> Any:
    def method(self: Size, other: Any) -> Any:
        if not isinstance(other, Size | int | float):
            return NotImplemented
        return function(*map(_pinned, (other, self) if reflected else (self, other)))

    return method


def _comparison(compare: Callable[[Any, Any], Any], decide: Callable[[int], bool]) -> Any:
    def method(self: Size, other: Any) -> Any:
        if isinstance(other, Size | int | np.integer):
            return decide(self - _within_reach(other))
        return compare(int(self), other) if isinstance(other, float) else NotImplemented

    return method


def _combine(function: Callable[..., Any], a: int, b: int) -> int:
    graph = (a if isinstance(a, Size) else b)._graph  # type: ignore[attr-defined]
    return from_core(graph, function(to_core(a, graph), to_core(b, graph)))


def _add(a: int, b: int) -> int:
    return _combine(_core.add_sizes, a, b)


def _sub(a: int, b: int) -> int:
    return _combine(_core.subtract_sizes, a, b)


def _mul(a: int, b: int) -> int:
    return _combine(_core.multiply_sizes, a, b)


def _floordiv(a: int, b: int) -> int:
    if same(b, 0):
        raise ZeroDivisionError("division of a size by zero")
    return _combine(_core.divide_sizes, a, b)


def _mod(a: int, b: int) -> int:
    return a - _floordiv(a, b) * b


class Size(_Integer):
    """A length that each call gives anew. It adds, subtracts, multiplies and divides like an int.

    >>> x = dmlx.Graph().input("x", ("batch", 4))
    >>> x.reshape(-1).shape
    (4*batch,)
    """

    __slots__ = ("_core", "_graph")

    def __init__(self, graph: Owner, core: _core.Size) -> None:
        self._graph: Any = graph  # those who are handed a Size know it for a Graph
        self._core = core

    __add__, __radd__ = _arithmetic(_add), _arithmetic(_add, True)
    __sub__, __rsub__ = _arithmetic(_sub), _arithmetic(_sub, True)
    __mul__, __rmul__ = _arithmetic(_mul), _arithmetic(_mul, True)
    __floordiv__, __rfloordiv__ = _arithmetic(_floordiv), _arithmetic(_floordiv, True)
    __mod__, __rmod__ = _arithmetic(_mod), _arithmetic(_mod, True)
    __truediv__, __rtruediv__ = _as_number(operator.truediv), _as_number(operator.truediv, True)
    __rpow__ = _as_number(operator.pow, True)
    __and__ = __rand__ = _as_number(operator.and_)
    __lshift__, __rlshift__ = _as_number(operator.lshift), _as_number(operator.lshift, True)
    __rshift__, __rrshift__ = _as_number(operator.rshift), _as_number(operator.rshift, True)

    __ge__ = _comparison(operator.ge, lambda d: _decide(d, Relation.NOT_NEGATIVE))
    __gt__ = _comparison(operator.gt, lambda d: _decide(d - 1, Relation.NOT_NEGATIVE))
    __le__ = _comparison(operator.le, lambda d: _decide(-d, Relation.NOT_NEGATIVE))
    __lt__ = _comparison(operator.lt, lambda d: _decide(-d - 1, Relation.NOT_NEGATIVE))
    _equals = _comparison(operator.eq, lambda d: _decide(d, Relation.ZERO))

    def __eq__(self, other: object) -> Any:
        return str(self) == other if isinstance(other, str) else self._equals(other)

    def __pow__(self, other: Any) -> Any:  # type: ignore[override]
        if type(other) is int and 0 < other <= _core.MAX_RANK:
            return self if other == 1 else self * self ** (other - 1)
        return _as_number(operator.pow)(self, other)

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __rdivmod__(self, other: int) -> tuple[int, int]:
        return other // self, other % self

    def __neg__(self) -> int:
        return _sub(0, self)

    def __pos__(self) -> int:
        return self

    def __abs__(self) -> int:
        return larger(self, -self)

    def __round__(self, digits: Any = None) -> int:
        return self if digits is None else round(int(self), digits)

    __floor__ = __ceil__ = __trunc__ = __pos__

    def __bool__(self) -> bool:
        return _decide(self, Relation.NOT_ZERO)

    def __index__(self) -> int:
        value = _measured(self)
        _guard(self - value, Relation.ZERO)
        return value

    __int__ = __index__

    def __float__(self) -> float:
        return float(int(self))

    def __hash__(self) -> int:
        return hash(int(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        if dtype != np.dtype(object):
            return np.array(int(self), dtype)
        holder = np.empty((), object)
        holder[()] = self
        return holder

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        numbers = Size | int | float | np.generic | np.ndarray
        if not all(isinstance(x, numbers) for x in inputs):
            return NotImplemented
        if method == "__call__" and ufunc in _UFUNCS and not options:
            scalars = [x[()] if isinstance(x, np.ndarray) and not x.ndim else x for x in inputs]
            if all(isinstance(x, Size | int | np.integer) for x in scalars):
                return _UFUNCS[ufunc](*[x if isinstance(x, Size) else int(x) for x in scalars])
        if hint(self) is None and any(isinstance(x, np.ndarray) for x in inputs):
            lifted = [self._graph.constant(x) if isinstance(x, np.ndarray) else x for x in inputs]
            return getattr(ufunc, method)(*lifted, **options)
        return getattr(ufunc, method)(*map(_pinned, inputs), **options)

    def __format__(self, specification: str) -> str:
        return format(int(self), specification) if specification else str(self)

    def __repr__(self) -> str:
        return str(self._core)

    def __deepcopy__(self, memo: object) -> Size:
        return self


def _pinned(value: Any) -> Any:
    return int(value) if isinstance(value, Size) else value


def _within_reach(value: Any) -> int:
    """Keeps a difference inside 64 bits. No size that can be compared is so large."""
    return value if isinstance(value, Size) else max(-(2**62), min(int(value), 2**62))


def from_core(graph: Owner, size: int | _core.Size) -> int:
    return size if isinstance(size, int) else Size(graph, size)


def to_core(size: Any, graph: Owner) -> Any:
    """Leaves anything but a Size as it is."""
    if not isinstance(size, Size):
        return size
    if size._graph is not graph:
        raise ArgumentError(f"the size {size} belongs to another Graph")
    return size._core


def hint(size: int) -> int | None:
    """Its value in the call at hand, if known. It leaves no guard, so no result may rest on it."""
    return size._graph._names.hints.get(size._core) if isinstance(size, Size) else size


def bounds(size: int) -> tuple[float, float]:
    if not isinstance(size, Size):
        return size, size
    low, high = size._core.bounds
    return 0 if low < 0 and size._core.key in size._graph._names.axes else low, high


def as_axis(size: int) -> int:
    """Notes that `size` is the length of an axis, which its formula may not show."""
    if isinstance(size, Size):
        size._graph._names.axes.add(size._core.key)
    return size


def _measured(size: Size) -> int:
    names: Names = size._graph._names
    if (value := hint(size)) is not None:
        return value
    if names.measure is None:
        raise UndecidedError(
            f"the size {size} is known only when the program runs, but its value is needed now; "
            "give that axis a fixed size, or use dmlx.jit(dynamic=True)"
        )
    return names.measure(size)


def _subject(graph: Owner) -> str:
    """What is asking: a model's node, or else a line of the user's code and what it called."""
    if graph._label:
        return f"node {graph._label!r}"
    frame, called = sys._getframe(), ""
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        if frame.f_code.co_filename != __file__ and frame.f_code.co_name[0] not in "_<":
            called = called if frame.f_code.co_name == "named" else f"{frame.f_code.co_name} at "
        frame = frame.f_back
    return f"{called}{Path(frame.f_code.co_filename).name}:{frame.f_lineno}"


def _guard(value: int, relation: Relation) -> None:
    assert isinstance(value, Size)
    graph = value._graph
    if (key := (value._core.key, relation)) not in graph._names.guards:
        graph._names.guards.add(key)
        graph._core.add_check(value._core, relation, _subject(graph), is_guard=True)


def _holds(low: float, high: float, relation: Relation) -> bool | None:
    if relation == Relation.NOT_NEGATIVE:
        return True if low >= 0 else False if high < 0 else None
    if low > 0 or high < 0:
        return relation == Relation.NOT_ZERO
    return relation == Relation.ZERO if low == high else None


def _decide(value: int, relation: Relation) -> bool:
    if (proven := _holds(*bounds(value), relation)) is not None:
        return proven
    assert isinstance(value, Size)
    number = _measured(value)
    holds = bool(_holds(number, number, relation))
    if holds:
        _guard(value, relation)
    elif relation == Relation.NOT_NEGATIVE:
        _guard(-value - 1, relation)
    else:
        _guard(value, Relation(1 - relation))
    return holds


def _expect(value: int, relation: Relation) -> bool:
    if hint(value) is not None or _holds(*bounds(value), relation) is not None:
        return _decide(value, relation)
    assert isinstance(value, Size)
    value._graph._core.add_check(value._core, relation, _subject(value._graph), is_guard=False)
    return True


def same(a: int, b: int) -> bool:
    """Whether they are equal in every call. False only means that they may differ."""
    if isinstance(a, Size) or isinstance(b, Size):
        return isinstance(a, Size) and isinstance(b, Size) and a._core.key == b._core.key
    return a == b


def same_shape(a: Sequence[int], b: Sequence[int]) -> bool:
    return a is b or (len(a) == len(b) and all(map(same, a, b)))


def is_fixed(*sizes: Any) -> bool:
    return not any(isinstance(size, Size) for size in sizes)


def agree(a: int, b: int) -> bool:
    """For a test that raises if it fails. Where there is no answer yet, each call is checked."""
    return a == b if is_fixed(a, b) else _expect(a - b, Relation.ZERO)


def shapes_agree(a: Sequence[int], b: Sequence[int]) -> bool:
    return len(a) == len(b) and all(map(agree, a, b))


def at_most(a: int, b: int) -> bool:
    """`a <= b`, in the manner of `agree`."""
    return a <= b if is_fixed(a, b) else _expect(b - a, Relation.NOT_NEGATIVE)


def smaller(a: int, b: int) -> int:
    if is_fixed(a, b):
        return min(a, b)
    return _combine(_core.smaller_size, _within_reach(a), _within_reach(b))


def larger(a: int, b: int) -> int:
    if is_fixed(a, b):
        return max(a, b)
    if same(b, 0) and bounds(a)[0] >= 0:
        return a
    return _combine(_core.larger_size, _within_reach(a), _within_reach(b))


def stretched(a: int, b: int) -> int:
    """What two axes broadcast to, given that they can."""
    return (b if a == 1 else a) if is_fixed(a, b) else _combine(_core.stretched_size, a, b)


def scaled(size: int, factor: float) -> int:
    """`math.floor(size * factor)`."""
    if not isinstance(size, Size):
        return int(size * factor // 1)
    return from_core(size._graph, _core.scaled_size(size._core, factor))


def is_negative(size: int) -> int:
    """1 or 0, to multiply by. Where the answer is known now, a guard keeps formulas short."""
    if bounds(size)[0] >= 0:
        return 0
    return int(size < 0) if hint(size) is not None else -smaller(larger(size, -1), 0)


def is_zero(size: int) -> int:
    """As `is_negative`."""
    if hint(size) is not None or _holds(*bounds(size), Relation.ZERO) is not None:
        return int(size == 0)
    return 1 + smaller(larger(size, -1), 0) - larger(smaller(size, 1), 0)


_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: operator.add,
    np.subtract: operator.sub,
    np.multiply: operator.mul,
    np.floor_divide: operator.floordiv,
    np.remainder: operator.mod,
    np.negative: operator.neg,
    np.minimum: smaller,
    np.maximum: larger,
    np.equal: operator.eq,
    np.not_equal: operator.ne,
    np.less: operator.lt,
    np.less_equal: operator.le,
    np.greater: operator.gt,
    np.greater_equal: operator.ge,
}
