"""`grad`, `value_and_grad` and `stop_gradient`, with the signatures of JAX's."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._errors import ArgumentError, DTypeError, ShapeError
from .._graph import Expression
from .._graph.structures import leaves_of, map_leaves, nested_as
from .._jit import jit
from .._ops.building import filled, graph_of, integers, is_sequence, operator, tensor, translating
from .._ops.dtypes import is_float
from .._ops.meanings import means
from .._ops.tracers import with_bodies
from .reverse import distinct, vjp


def _positions(argnums: Sequence[int], count: int) -> list[int]:
    if not all(-count <= place < count for place in argnums):
        raise ArgumentError(f"argnums is {argnums}, but there are {count} positional arguments")
    positions = [place % count for place in argnums]
    if len(set(positions)) < len(positions):
        raise ArgumentError(f"argnums {argnums} names one argument twice")
    return positions


def _is_number(leaf: object) -> bool:
    return type(leaf) in (bool, int, float)


def _as_array(leaf: Any) -> Any:
    """`jit` would fix a Python number in its trace."""
    return (
        np.float32(leaf) if type(leaf) is float else np.asarray(leaf) if _is_number(leaf) else leaf
    )


@with_bodies
def _differentiated(function: Callable[..., Any], arguments: list[Any]) -> tuple[Any, Any, Any]:
    """For a function of `arguments` that gives a scalar and anything else: those, and gradients."""
    primals, extras = [x for x in leaves_of(arguments) if x is not None], []
    for x in primals:
        if not is_float(x.dtype):
            raise DTypeError(f"only floats have gradients, but an argument is {x!r}")

    def scalar(*varied: Expression) -> Expression:
        value, extra = function(nested_as(arguments, varied))
        extras.append(extra)
        if isinstance(value, tuple | list | dict) or value is None:
            raise ArgumentError(
                f"the function must give one scalar, not a {type(value).__name__}; "
                "with has_aux=True it may give a pair of a scalar and anything else"
            )
        result = tensor(value, graph_of(*varied))
        if not is_float(result.dtype):
            raise DTypeError(f"the function must give a float, not {result.dtype}")
        if result.ndim:
            raise ShapeError(f"the function must give a scalar, not the shape {result.shape}")
        return result

    value, pullback = vjp(scalar, *primals)
    return (
        value,
        extras[0],
        nested_as(arguments, pullback(filled(value._graph, (), 1, value.dtype))),
    )


def _transformed(
    fun: Callable[..., Any], argnums: int | Sequence[int], has_aux: bool, with_value: bool
) -> Callable[..., Any]:
    if not callable(fun):
        raise ArgumentError(f"only a function can be differentiated, not {fun!r}")
    chosen = integers(argnums, "argnums")

    @functools.wraps(fun)
    def traced(*args: Any, **kwargs: Any) -> Any:
        positions = _positions(chosen, len(args))
        found = [x for x in leaves_of((args, kwargs)) if isinstance(x, Expression)]
        graph = graph_of(*found) if found else translating.get()

        def with_extra(varied: list[Any]) -> Any:
            changed = dict(zip(positions, varied, strict=True))
            result = fun(*[changed.get(i, x) for i, x in enumerate(args)], **kwargs)
            if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
                raise ArgumentError("with has_aux=True, the function must give a pair")
            return result if has_aux else (result, None)

        def lifted(leaf: Any) -> Any:
            return leaf if leaf is None or isinstance(leaf, Expression) else tensor(leaf, graph)

        value, extra, parts = _differentiated(
            with_extra, [map_leaves(args[i], lifted) for i in positions]
        )
        gradient = tuple(parts) if is_sequence(argnums) else parts[0]
        if with_value:
            return (value, extra) if has_aux else value, gradient
        return (gradient, extra) if has_aux else gradient

    compiled = jit(traced)

    @functools.wraps(fun)
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        positions = _positions(chosen, len(args))
        args = tuple(
            [map_leaves(x, _as_array) if i in positions else x for i, x in enumerate(args)]
        )
        if all(leaf is None for i in positions for leaf in leaves_of(args[i])):
            raise ArgumentError(f"the arguments at {argnums} hold no array to differentiate by")
        is_traced = any(isinstance(leaf, Expression) for leaf in leaves_of((args, kwargs)))
        return (traced if is_traced or translating.get() else compiled)(*args, **kwargs)

    return differentiated


def grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives the gradient of `fun`, whose result must be a float scalar.

    The gradient is by the argument at `argnums`, or a tuple of them for a sequence. It is nested as
    that argument is, in tuples, lists and dicts. With `has_aux`, `fun` gives `(scalar, extra)`, and
    the new function `(gradient, extra)`.

    On Expressions it adds to their graph. On arrays and Tensors it compiles as `jit` does.

    >>> run(dmlx.grad(lambda x: (x * x).sum())(constant([1.0, -3.0])))
    [2.0, -6.0]
    """
    return _transformed(fun, argnums, has_aux, with_value=False)


def value_and_grad(
    fun: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `grad`, but the new function gives `(what fun gives, gradient)`.

    >>> [run(part) for part in dmlx.value_and_grad(lambda x: x * x)(constant(3.0))]
    [9.0, 6.0]
    """
    return _transformed(fun, argnums, has_aux, with_value=True)


@operator
def _stopped(x: Expression) -> Expression:
    return means(distinct(x), "stop_gradient", x)


def stop_gradient(x: Any) -> Any:
    """`x`, as a constant to every derivative. It may be nested in tuples, lists and dicts.

    >>> run(dmlx.grad(lambda x: x * dmlx.stop_gradient(x))(constant(3.0)))
    3.0
    """
    return map_leaves(x, lambda leaf: _stopped(leaf) if isinstance(leaf, Expression) else leaf)
