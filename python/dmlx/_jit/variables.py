"""Variable: what a traced function has in the place of an array, and may update as one.

A variable holds an Expression, which never changes; an update replaces it. Operators see only
those expressions, so none can disturb an operand, and what they return becomes a new variable.
A view keeps its parent. Updating it carries the new values up to the variable that owns the
elements, and every other view is worked out again when it is next read.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from .. import _ops
from .._errors import ArgumentError, DTypeError
from .._graph import Expression, Graph
from .._graph.sizes import same
from .._graph.structures import map_leaves
from .._numpy import in_place
from .._ops.indexing import positions
from .._ops.tracers import Arguments, Options, Tracer, scope
from . import aliasing, layouts
from .layouts import Layout

_NO_KEY = object()


@dataclass(eq=False)
class Scope:
    """A traced function, or one of its branches or loop bodies."""

    graph: Graph

    def call(self, operator: Callable[..., Any], args: Arguments, kwargs: Options) -> Any:
        return _result_of(operator, args, kwargs)

    def call_with_bodies(
        self, control: Callable[..., Any], args: Arguments, kwargs: Options
    ) -> Any:
        args, kwargs = map_leaves((args, kwargs), value_of)
        bodies = inspect.signature(control).bind(*args, **kwargs)
        for name, value in bodies.arguments.items():
            if callable(value):
                bodies.arguments[name] = _in_own_scope(value, self.graph)
        with new_scope(None):
            result = control(*bodies.args, **bodies.kwargs)
        return map_leaves(result, _as_variable)


@contextmanager
def new_scope(graph: Graph | None) -> Iterator[None]:
    outer = scope.set(None if graph is None else Scope(graph))
    try:
        yield
    finally:
        scope.reset(outer)


class _Link(NamedTuple):
    parent: Variable
    owner: Variable
    view: aliasing.View
    key: object  # of `parent[key]`, if that made the view


def _in_place(name: str) -> Callable[[Variable, Any], Expression]:
    def update(self: Variable, other: Any) -> Expression:
        result: Expression = getattr(_ops, name)(self, other)
        return result if self._is_scalar else in_place.store(name, result, self)

    return update


class Variable(Expression, Tracer):
    """An Expression of a traced function. `+=`, item assignment and `out=` work as in NumPy."""

    __slots__ = ("_is_scalar", "_layout", "_link", "_scope", "_updates", "_value")

    def __init__(
        self,
        value: Expression,
        layout: Layout = None,
        link: _Link | None = None,
        *,
        is_scalar: bool = False,
    ) -> None:
        self._value: Expression = value_of(value)
        self._graph, self.shape, self.dtype = value._graph, value.shape, value.dtype
        self._layout = layout
        self._link = link
        self._scope = scope.get()
        self._is_scalar = is_scalar  # NumPy's scalars never change, unlike its arrays without axes
        self._updates: int = link.owner._updates if link else 0  # that `_value` reflects

    @property
    def _node(self) -> int:  # type: ignore[override]
        return self._current()._node

    @property
    def _owner(self) -> Variable:
        return self._link.owner if self._link else self

    def _call(self, operator: Callable[..., Any], args: Arguments, kwargs: Options) -> Any:
        return _result_of(operator, args, kwargs)

    def _current(self) -> Expression:
        stale, variable = [], self
        while (link := variable._link) and variable._updates != link.owner._updates:
            stale.append((variable, link))
            variable = link.parent
        for child, link in reversed(stale):
            with new_scope(None):
                child._value = link.view.read(link.parent._value)
            child._updates = link.owner._updates
        return self._value

    def _replace(self, value: Expression) -> None:
        if self._is_scalar:
            raise DTypeError("a scalar cannot be updated; assign to a name instead")
        if scope.get() not in (self._owner._scope, None):
            raise ArgumentError(
                "a branch or a loop body cannot update an array from outside it; "
                "pass the array in, and return it"
            )
        self._current()
        changes = [(self, value)]
        while link := changes[-1][0]._link:
            if link.view.write is None:
                raise ArgumentError("the destination is a read-only view; update a copy of it")
            with new_scope(None):
                changes.append((link.parent, link.view.write(link.parent._value, changes[-1][1])))
        for variable, new in changes:
            variable._value, variable._updates = new, variable._updates + 1

    def _viewed(self, value: Expression, view: aliasing.View, key: object = _NO_KEY) -> Variable:
        return Variable(value, view.layout, _Link(self, self._owner, view, key))

    def __setitem__(self, key: Any, value: Any) -> None:
        # `x[key] += y` has already updated the view that it goes on to assign.
        link = value._link if isinstance(value, Variable) else None
        if not (link and link.parent is self and link.key is key):
            self._replace(value_of(_ops.index_put(self, key, value)))

    def copy(self, order: str = "C") -> Expression:
        """A variable of its own, with the same values."""
        layout = layouts.of_copy(self._layout, self.shape, order)
        return Variable(self, layout, is_scalar=self._is_scalar)

    def __copy__(self) -> Expression:
        return self.copy("K")

    def __deepcopy__(self, memo: object) -> Expression:
        return self.copy("K")

    def fill(self, value: Any) -> None:
        """Sets every element."""
        self[...] = value

    def sort(self, axis: int = -1, kind: str | None = None, *, stable: bool | None = None) -> None:
        """Sorts in place."""
        self[...] = _ops.sort(self, axis)

    def put(self, indices: Any, values: Any, mode: str = "raise") -> None:
        """`numpy.put` into this variable."""
        in_place.put(self, indices, values, mode)

    @property
    def flat(self) -> Expression:
        """A view of all the elements along one axis, whatever their layout."""
        return self._viewed(self.ravel(), aliasing.FLAT)

    @flat.setter
    def flat(self, values: Any) -> None:
        self.put(positions(self, self.size), values)

    @property
    def real(self) -> Self:
        """The real part, as a view."""
        return super().real

    @real.setter
    def real(self, values: Any) -> None:
        self.real[...] = values

    @property
    def imag(self) -> Self:
        """The imaginary part, as a view."""
        return super().imag

    @imag.setter
    def imag(self, values: Any) -> None:
        self.imag[...] = values

    __iadd__, __isub__ = _in_place("add"), _in_place("subtract")
    __imul__, __itruediv__ = _in_place("multiply"), _in_place("divide")
    __ifloordiv__, __imod__ = _in_place("floor_divide"), _in_place("remainder")
    __ipow__, __imatmul__ = _in_place("power"), _in_place("matmul")
    __iand__, __ior__ = _in_place("bitwise_and"), _in_place("bitwise_or")
    __ilshift__, __irshift__ = _in_place("left_shift"), _in_place("right_shift")
    __ixor__ = _in_place("bitwise_xor")


def value_of(value: Any) -> Any:
    """`value` with each variable in it, also within tuples and lists, as it stands now."""
    if isinstance(value, Variable):
        return value._current()
    if type(value) in (tuple, list):
        return type(value)([value_of(item) for item in value])
    return value


def _as_variable(value: Any) -> Any:
    return Variable(value, is_scalar=not value.shape) if _is_traced(value) else value


def _is_traced(value: Any) -> bool:
    """A Graph that a traced function builds for itself keeps its plain expressions."""
    current = scope.get()
    return isinstance(value, Expression) and (current is None or value._graph is current.graph)


def _in_own_scope(body: Callable[..., Any], graph: Graph) -> Callable[..., Any]:
    def scoped(*args: Any) -> Any:
        with new_scope(graph):
            return map_leaves(body(*map_leaves(args, _as_variable)), value_of)

    return scoped


def _has_array_index(key: Any) -> bool:
    items = key if isinstance(key, tuple) else (key,)
    return any(isinstance(item, Variable) and not item._is_scalar for item in items)


def _result_of(operator: Callable[..., Any], args: Arguments, kwargs: Options) -> Any:
    """An operator's result, for a traced function."""
    name, plain = operator.__name__, value_of(args)
    options = {key: value_of(value) for key, value in kwargs.items()}
    with new_scope(None):
        result = operator(*plain, **options)
    place = int(name == "einsum")
    base = args[place] if place < len(args) else None
    key = args[1] if name == "getitem" else _NO_KEY
    if isinstance(base, Variable) and not base._is_scalar and not _has_array_index(key):
        if name == "astype" and not options.get("copy", True) and result.dtype == base.dtype:
            return base
        made = aliasing.Call(operator, plain[:place], plain[place + 1 :], options)
        if views := aliasing.views_of(made, base._value, base._layout, result):
            if isinstance(result, Expression):
                return base._viewed(result, views[0], key)
            return type(result)(map(base._viewed, result, views))
    if not _is_traced(result):
        return map_leaves(result, _as_variable)
    operands = [(x.shape, x._layout) for x in args if isinstance(x, Variable)]
    is_array = name.endswith("_like") or (
        name in ("astype", "reshape") and isinstance(base, Variable) and not base._is_scalar
    )
    layout = layouts.of_result(name, result.shape, operands)
    return Variable(result, layout, is_scalar=not result.shape and not is_array)


def is_lost(argument: Variable, results: list[Expression]) -> bool:
    """Whether `argument` was updated, and no result holds its new values."""
    return argument._updates > 0 and not any(
        value_of(x) is argument._value
        or (isinstance(x, Variable) and x._owner is argument and same(x.size, argument.size))
        for x in results
    )
