"""Graph, which compiles into a Program, and Expression, one of its tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, NoReturn, SupportsIndex, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .. import _core
from .._errors import ArgumentError, DTypeError, ShapeError
from .._runtime.arrays import Array, as_array, as_dtype, as_shape
from .._runtime.device import Device, as_device
from .._runtime.drawing import Drawable
from .._runtime.program import Program
from .._runtime.recipe import Options, Precision, Recipe, WeightFormat
from .._runtime.stored import StoredArray
from .array_methods import ArrayMethods
from .sizes import Names, Size, from_core, to_core

InputShape: TypeAlias = SupportsIndex | str | Iterable[SupportsIndex | str]

# A Size in any other attribute is read as a number, which pins it.
_SIZED_ATTRIBUTES = {"shape", "starts", "pad_before", "pad_after", "sizes", "defines", "trips"}
_ARRAY_ADVICE = (
    "compile and run it, or use dmlx.stack or dmlx.take; under jit, make an array to fill in "
    "with numpy.zeros(shape, dtype, like=x)"
)


def _checked_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise ArgumentError(f"a name must be a string with at least one character, got {name!r}")
    return name


def _named(outputs: Outputs) -> dict[str, Any]:
    if isinstance(outputs, Mapping):
        return {_checked_name(name): value for name, value in outputs.items()}
    if isinstance(outputs, list | tuple):
        return {f"output{position}": value for position, value in enumerate(outputs)}
    return {"output": outputs}


class Expression(ArrayMethods):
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

    def copy(self, order: str = "C") -> Expression:
        """This expression itself, since it never changes."""
        return self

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

    def __repr__(self) -> str:
        return f"Expression(shape={self.shape}, dtype={self.dtype})"


Outputs: TypeAlias = Expression | Sequence[Expression] | Mapping[str, Expression]


class Meaning(NamedTuple):
    """To a derivative, a node is `op` of these nodes. dmlx/_autodiff has a rule for each `op`."""

    op: str
    operands: tuple[int, ...]
    attributes: dict[str, Any]


class Graph(Drawable):
    """A computation over tensors.

    >>> g = dmlx.Graph()
    >>> x = g.input("x", (3,), np.float32)
    >>> g.compile(x * 2 + 1, device="cpu")([1, 2, 3])
    array([3., 5., 7.], dtype=float32)
    """

    def __init__(self) -> None:
        self._core = _core.Graph()
        self._input_names: set[str] = set()
        self._label = ""
        self._names = Names()
        # For each mask's node, where it is true: one selection is to have one size.
        self._selections: dict[int, int] = {}
        self._meanings: dict[int, Meaning] = {}

    def input(self, name: str, shape: InputShape, dtype: DTypeLike = np.float32) -> Expression:
        """Adds an input. A Program takes its graph's inputs in the order that they were added.

        An axis given as a string is a named size, which may differ from call to call. Axes with one
        name must have one size.
        """
        if _checked_name(name) in self._input_names:
            raise ArgumentError(f"the graph already has an input named {name!r}")
        axes = shape if np.iterable(shape) and not isinstance(shape, str) else [shape]
        added = self._core.add_input(name, as_dtype(dtype), [self._axis(axis) for axis in axes])
        self._input_names.add(name)
        return self._expression(*added)

    def constant(self, array: Any, dtype: DTypeLike | None = None) -> Expression:
        """Adds a copy of an array-like, so later changes to it have no effect."""
        if isinstance(array, StoredArray):
            stored = self._shared(array._constant)
            return stored if dtype is None else self._apply("cast", [stored], dtype=as_dtype(dtype))
        if type(array) is not np.ndarray:
            array = as_array(array, "constant")
        if dtype is not None:
            array = array.astype(as_dtype(dtype), copy=False)
        return self._shared(_core.Constant(array))

    def compile(
        self,
        outputs: Outputs,
        device: Device | str | None = None,
        *,
        keep: Mapping[str, Expression] | None = None,
        precision: Precision = "float32",
        tune: bool = False,
        weights: WeightFormat = None,
    ) -> Program:
        """Compiles one expression, a list or a dict of them. The graph can be added to afterwards.

        `keep` names intermediates that a BindingTable holds, but that a call does not return.
        `precision="float16"` lets float32 products and convolutions use half precision.
        `tune` measures kernel variants on a GPU, and remembers the best.
        `weights="int8"` or `"int4"` rounds the large constant matrices of products to so many bits.
        """
        return self._compile(
            outputs, device, keep=keep, precision=precision, tune=tune, weights=weights
        )

    def __str__(self) -> str:
        return str(self._core)

    def __repr__(self) -> str:
        return f"<dmlx.Graph of {len(self._core)} nodes>"

    def _drawn(self) -> tuple[_core.Graph, Sequence[str]]:
        return self._core, ()

    def _axis(self, axis: Any) -> int | _core.Size:
        if not isinstance(axis, str | Size):
            return as_shape([axis])[0]
        named = self._names.by_name
        if isinstance(axis, Size) and str(axis) not in named:
            raise ShapeError(f"an input's axis must be a number or a name, not {axis}")
        if (name := str(axis)) not in named:
            if not _checked_name(name).isprintable():
                raise ArgumentError(f"the name of a size must be printable, got {name!r}")
            named[name] = self._names.add(name)
        return named[name]

    def _expression(self, node: int, shape: tuple[Any, ...], dtype: np.dtype[Any]) -> Expression:
        if self._names.all:
            shape = tuple([from_core(self, size) for size in shape])
        return Expression(self, node, shape, dtype)

    def _apply(
        self,
        op: str,
        operands: Sequence[Expression],
        bodies: Sequence[_core.Graph] = (),
        **attributes: Any,
    ) -> Expression:
        """Adds one primitive over expressions of this graph."""
        for name in attributes.keys() & _SIZED_ATTRIBUTES:
            attributes[name] = [to_core(size, self) for size in attributes[name]]
        return self._expression(*self._core.add(op, self._nodes(operands), attributes, bodies))

    def _node(self, node: int) -> Expression:
        fields = self._core.node(node)
        return self._expression(node, fields["shape"], fields["dtype"])

    def _shared(self, constant: _core.Constant) -> Expression:
        return Expression(self, *self._core.add_constant(constant))

    def _evaluate(self, expression: Expression) -> Array | None:
        """The expression's value, unless it depends on an input or a named size."""
        return self._core.evaluate(expression._node)

    @contextmanager
    def _labelled(self, label: str) -> Iterator[None]:
        outer, self._label = self._label, label
        self._core.set_label(label)
        try:
            yield
        finally:
            self._label = outer
            self._core.set_label(outer)

    def _nodes(self, expressions: Sequence[Expression]) -> list[int]:
        for expression in expressions:
            if expression._graph is not self:
                raise ArgumentError(f"{expression!r} belongs to another Graph")
        return [expression._node for expression in expressions]

    def _with_outputs(self, outputs: Mapping[str, Any]) -> _core.Graph:
        for name, value in outputs.items():
            if not isinstance(value, Expression):
                raise ArgumentError(f"{name!r} must be an Expression, not a {type(value).__name__}")
        return self._core.with_outputs(self._nodes(list(outputs.values())))

    def _compile(
        self,
        outputs: Outputs,
        device: Device | str | None,
        *,
        keep: Mapping[str, Expression] | None = None,
        optimize: bool = True,
        **options: Any,
    ) -> Program:
        returned, kept = _named(outputs), _named(keep or {})
        if not returned:
            raise ArgumentError("a program needs at least one output")
        if repeated := sorted(returned.keys() & kept.keys()):
            raise ArgumentError(f"{repeated} cannot name both outputs and kept intermediates")
        graph = self._with_outputs(returned | kept)
        recipe = Recipe(graph, tuple(returned), tuple(kept), Options(**options), optimize)
        return Program(recipe, as_device(device))

    def _preview(self, outputs: Outputs, device: Device | str) -> str:
        """What the passes make of the graph, for those who work on them."""
        return str(self._with_outputs(_named(outputs)).preview(as_device(device)._core))

    def _unsupported(self, outputs: Outputs, device: Device) -> list[str]:
        """The nodes that `compile` would refuse."""
        return self._with_outputs(_named(outputs)).unsupported(device._core)
