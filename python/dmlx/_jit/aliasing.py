"""Which operators give views in NumPy, and how an update of each view reaches its parent."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .. import _ops
from .._graph import Expression
from .._graph.sizes import Size, hint
from .._ops.complex_numbers import Complex
from .._ops.indexing import positions
from . import layouts
from .layouts import Layout

# These keep the elements in their row-major order.
_RESHAPES = {"reshape", "ravel", "squeeze", "expand_dims", "atleast_1d", "atleast_2d", "atleast_3d"}
_REORDERINGS = {"transpose", "matrix_transpose", "swapaxes", "moveaxis", "einsum"}
_REORDERINGS |= {"flip", "fliplr", "flipud", "rot90"}
_SPLITS = {"split", "array_split", "hsplit", "vsplit", "dsplit", "unstack"}
_READ_ONLY = {"broadcast_to", "diagonal", "diag", "sliding_window_view"}

_Read = Callable[[Expression], Expression]
_Write = Callable[[Expression, Expression], Expression]


class View(NamedTuple):
    read: _Read  # the view's values, from its parent's
    write: _Write | None  # the parent's new values, from its old ones and the view's new ones
    layout: Layout


@dataclass(frozen=True)
class Call:
    """An operator, with the arguments before and after the one that may be viewed."""

    operator: Callable[..., Any]
    before: tuple[Any, ...]
    after: tuple[Any, ...]
    options: dict[str, Any]

    def __call__(self, x: Expression) -> Any:
        return self.operator(*self.before, x, *self.after, **self.options)

    def on_layout(self, layout: Layout, shape: tuple[int, ...]) -> Any:
        """NumPy's result for the same call, or None if that needs sizes that are not known yet."""
        try:
            return self._by_numpy(layout, shape)
        except (IndexError, ValueError):
            return None

    def _by_numpy(self, layout: Layout, shape: tuple[int, ...]) -> Any:
        name, start = self.operator.__name__, layouts.packed(shape) if layout is None else layout
        options = {key: _example(value) for key, value in self.options.items()}
        if name == "getitem":
            return start[_example(self.after[0])]
        if name == "unstack":  # NumPy 2.0 lacks it
            rows = np.moveaxis(start, options.get("axis", 0), 0)
            return [rows[i, ...] for i in range(len(rows))]
        return getattr(np, name)(*self.before, start, *_example(self.after), **options)


def _example(argument: Any) -> Any:
    """An argument with plain integers for what is known only at run time."""
    if type(argument) in (tuple, list):
        return type(argument)(map(_example, argument))
    if isinstance(argument, slice):
        return slice(*_example((argument.start, argument.stop, argument.step)))
    if isinstance(argument, Size):
        return layouts.example(argument)
    return 0 if isinstance(argument, Expression) else argument


def _reshape_back(old: Expression, new: Expression) -> Expression:
    return _ops.reshape(new, old.shape)


def _by_position(read: _Read) -> _Write:
    """Serves any view: reading it from the parent's positions tells where its elements belong."""

    def write(old: Expression, new: Expression) -> Expression:
        places = read(positions(old, old.size).reshape(old.shape))
        return _ops.index_put(old.ravel(), places, new).reshape(old.shape)

    return write


FLAT = View(lambda x: x.ravel(), _reshape_back, None)


def _is_basic(key: Any) -> bool:
    """Whether `x[key]` is a view, given that it is not a scalar."""

    def is_basic(item: Any) -> bool:
        if isinstance(item, Expression):
            return not item.shape and item.dtype.kind != "b"
        return not isinstance(item, list | tuple | range | bool | np.bool_) and (
            isinstance(item, np.generic | Size) or not hasattr(item, "__array__")
        )

    return all(map(is_basic, key if isinstance(key, tuple) else (key,)))


def _subscript(call: Call, base: Expression, layout: Layout, result: Expression) -> list[View]:
    [key] = call.after
    has_ellipsis = any(item is ... for item in (key if isinstance(key, tuple) else (key,)))
    if not _is_basic(key) or not (result.shape or has_ellipsis):
        return []
    seen = call.on_layout(layout, base.shape)
    return [View(call, lambda old, new: _ops.index_put(old, key, new), seen)]


def _reshape(call: Call, base: Expression, layout: Layout, result: Expression) -> list[View]:
    by_rows = not any(
        isinstance(x, str) and x == "F" for x in (*call.after, *call.options.values())
    )
    if layout is None and by_rows:
        return [View(call, _reshape_back, None)]
    start = layouts.packed(base.shape) if layout is None else layout
    sizes = list(map(layouts.example, result.shape))
    if math.prod(sizes) != start.size:  # some are not known yet
        sizes = [start.size]
    seen = start.reshape(sizes, order="C" if by_rows else "F")
    # A copy has strides of 0, since its elements take no bytes. `ravel` copies to close gaps too.
    is_copy = seen.strides != (1,) if call.operator.__name__ == "ravel" else not any(seen.strides)
    if is_copy and seen.size > 1:
        return []
    write = _reshape_back if by_rows else _by_position(call)
    kept = seen if seen.ndim == result.ndim else None
    return [View(_guarded(call, base), _guarded(write, base), kept)]


def _guarded(function: Callable[..., Expression], base: Expression) -> Callable[..., Expression]:
    """A reshape may be a view only because a size is 1. An update relies on that, so it asks."""

    def guarded(*values: Expression) -> Expression:
        for size in base.shape:
            if hint(size) == 1:
                int(size)
        return function(*values)

    return guarded


def _part(call: Call, base: Expression, layout: Layout) -> list[View]:
    def write(old: Expression, new: Expression) -> Expression:
        parts = (new, old.imag) if call.operator.__name__ == "real" else (old.real, new)
        return Complex(*parts)

    if base.dtype.kind == "c":
        return [View(call, write, layout)]
    return [View(call, _reshape_back, layout)] if call.operator.__name__ == "real" else []


def _only_reorders(subscripts: str) -> bool:
    """Whether `einsum` of one operand sums over nothing."""
    given, arrow, kept = subscripts.partition("->")
    letters = [letter for letter in given if letter.isalpha()]
    return set(letters) <= set(kept) if arrow else len(set(letters)) == len(letters)


def views_of(call: Call, base: Expression, layout: Layout, result: Any) -> list[View]:
    """A view of `base` for each expression of `result`, or none if NumPy would have copied."""
    name = call.operator.__name__
    if name == "getitem":
        return _subscript(call, base, layout, result)
    if name in _RESHAPES:
        return _reshape(call, base, layout, result)
    if name in ("real", "imag"):
        return _part(call, base, layout)
    if name == "bitcast":
        return [View(call, lambda old, new: _ops.bitcast(new, old.dtype), layout)]
    if name in _READ_ONLY:
        return [View(call, None, None)] if name != "diag" or base.ndim == 2 else []
    if name == "einsum" and (call.after or not _only_reorders(call.before[0])):
        return []
    if name in _REORDERINGS:
        return [View(call, _by_position(call), call.on_layout(layout, base.shape))]
    if name in _SPLITS:
        reads: list[_Read] = [lambda x, i=i: call(x)[i] for i in range(len(result))]  # type: ignore[misc]
        parts = zip(reads, call.on_layout(layout, base.shape) or [None] * len(reads), strict=True)
        return [View(read, _by_position(read), seen) for read, seen in parts]
    return []
