"""How arrays enter a traced function and leave it. A complex one crosses as pairs of floats."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._errors import ArgumentError, UnsupportedError
from .._graph import Expression, Graph
from .._graph.sizes import Size
from .._graph.structures import is_array, leaves_of, map_leaves
from .._ops.building import is_complex, tensor
from .._ops.complex_numbers import Complex, as_pairs, from_pairs
from .._ops.tracers import scope
from .._runtime.arrays import Array, as_array, require_plain_operators, require_plain_values
from .._runtime.device import Tensor
from .surroundings import warn
from .variables import Variable, is_lost, new_scope, value_of


@dataclass(frozen=True)
class _Slot:
    """Stands for the array at this position among a structure's arrays."""

    position: int
    restore: Callable[[Any], Any] | None


def _pairs_of(array: Any) -> Array:
    require_plain_values(array)
    packed = np.asarray(array, array.dtype.newbyteorder("="), order="C")
    return packed[..., None].view(packed.real.dtype)


def _complex_of(pairs: Any) -> Array:
    if not isinstance(pairs, np.ndarray):
        raise UnsupportedError("a Tensor holds no complex numbers; return .real and .imag")
    return pairs.view(np.result_type(pairs.dtype, np.complex64))[..., 0]


def _as_size(result: Any) -> int:
    return int(np.asarray(result))


def as_argument(value: Any, position: int) -> Array | Tensor | Expression:
    """What the program is given for one of the function's arrays."""
    if isinstance(value, Tensor | Expression):
        return value
    require_plain_operators(value)
    return _pairs_of(value) if is_complex(value) else as_array(value, f"array {position}")


def _warn_of_lost_updates(arguments: list[Variable], results: list[Any]) -> None:
    for position, argument in enumerate(arguments):
        if is_lost(argument, results):
            warn(
                f"the function updates its array argument {position}, but under jit the caller's "
                "array does not change; return the updated array, or update a copy"
            )


def _output(result: Any, graph: Graph) -> Expression:
    if isinstance(result, Size):
        return tensor(result)
    if not isinstance(result, Expression):
        return graph.constant(_pairs_of(result) if is_complex(result) else result)
    value: Expression = value_of(result)
    return as_pairs(value) if isinstance(value, Complex) else value


def trace(
    function: Callable[..., Any], args: Any, kwargs: Any, graph: Graph, inputs: list[Expression]
) -> tuple[list[Expression], Any]:
    """Calls `function` with `inputs` for its arrays. Gives its outputs, and what `filled` takes."""
    values = [
        from_pairs(x) if is_complex(given) else x
        for given, x in zip(filter(is_array, leaves_of((args, kwargs))), inputs, strict=True)
    ]
    arguments: list[Variable] = []
    results: list[Any] = []

    def enter(leaf: Any) -> Any:
        if not is_array(leaf):
            return leaf
        arguments.append(Variable(values[len(arguments)], is_scalar=isinstance(leaf, np.generic)))
        return arguments[-1]

    def leave(leaf: Any) -> Any:
        if not (is_array(leaf) or isinstance(leaf, Size)):
            return leaf
        results.append(leaf)
        restore = _as_size if isinstance(leaf, Size) else _complex_of if is_complex(leaf) else None
        return _Slot(len(results) - 1, restore)

    with new_scope(graph):
        args, kwargs = map_leaves((args, kwargs), enter)
        structure = map_leaves(function(*args, **kwargs), leave)
    if not results:
        raise ArgumentError(f"a jit function must return an array, but gave {structure!r}")
    _warn_of_lost_updates(arguments, results)
    return [_output(result, graph) for result in results], structure


def filled(structure: Any, results: list[Any]) -> Any:
    def fill(leaf: Any) -> Any:
        if not isinstance(leaf, _Slot):
            return leaf
        return leaf.restore(results[leaf.position]) if leaf.restore else results[leaf.position]

    return map_leaves(structure, fill)


def inlined(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Calls a jit function on expressions, whose graph it adds to. It still works on copies."""
    arguments: list[Variable] = []
    results: list[Expression] = []

    def enter(leaf: Any) -> Any:
        if not isinstance(leaf, Expression):
            return leaf
        arguments.append(Variable(leaf, is_scalar=getattr(leaf, "_is_scalar", False)))
        return arguments[-1]

    def leave(leaf: Any) -> Any:
        if not isinstance(leaf, Expression):
            return leaf
        results.append(leaf)
        return leaf.copy("K") if is_within_trace else value_of(leaf)

    graph = next(
        leaf._graph for leaf in leaves_of((args, kwargs)) if isinstance(leaf, Expression | Size)
    )
    is_within_trace = (current := scope.get()) is not None and current.graph is graph
    with nullcontext() if is_within_trace else new_scope(graph):
        args, kwargs = map_leaves((args, kwargs), enter)
        structure = map_leaves(function(*args, **kwargs), leave)
    _warn_of_lost_updates(arguments, results)
    return structure
