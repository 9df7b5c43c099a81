"""Branches and loops that are decided while a program runs, with the signatures of JAX's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._errors import ArgumentError, ShapeError
from .._graph import Expression, Graph
from .._graph.sizes import Size, agree, same
from .._graph.structures import flattened, nested_as
from .building import (
    Operand,
    common_type,
    extent_from,
    filled,
    graph_of,
    require_rank,
    tensor,
    translating,
    type_of,
)
from .dtypes import FLOAT32, INT32, DType, is_float, promote_types
from .indexing import gathered
from .meanings import Body, means, step_of
from .regions import Loop, Mark, as_flag, branch
from .tracers import with_bodies


def _leaves_like(tree: Any, nesting: Any, what: str) -> list[Any]:
    leaves, found = flattened(tree)
    if found != nesting:
        raise ArgumentError(f"{what} must be nested as {nesting!r}, not as {found!r}")
    return leaves


def _graph_for(values: Sequence[Any]) -> Graph:
    current = translating.get()
    has_graph = any(isinstance(value, Expression | Size) for value in values)
    return graph_of(*values) if has_graph or current is None else current


def _is_number(value: Any) -> bool:
    return isinstance(type_of(value), type)


def _first_type(value: Any) -> DType:
    return FLOAT32 if type(value) is float else common_type(value)


def _settled(
    graph: Graph, initial: Sequence[Any], trace: Callable[[list[Expression]], tuple[list[Any], Any]]
) -> tuple[list[Expression], Any]:
    """What `trace` gives, once each Python number in the state has the type that the body needs."""
    types = [_first_type(value) for value in initial]
    while True:
        start = Mark(graph)
        results, rest = trace([tensor(x, graph, t) for x, t in zip(initial, types, strict=True)])
        wanted = list(types)
        for i, result in enumerate(results):
            if _is_number(initial[i]):
                found = promote_types(types[i], type_of(result))
                wanted[i] = FLOAT32 if is_float(found) and not is_float(types[i]) else found
        if wanted == types:
            pairs = zip(results, types, strict=True)
            return [
                tensor(x, graph, t if _is_number(x) or _is_number(first) else None)
                for (x, t), first in zip(pairs, initial, strict=True)
            ], rest
        start.abandon()
        types = wanted


@with_bodies
def cond(
    pred: Operand, true_fun: Callable[..., Any], false_fun: Callable[..., Any], *operands: Any
) -> Any:
    """`true_fun(*operands) if pred else false_fun(*operands)`. Only one of the two runs.

    Both give tensors of the same types and ranks, nested alike in tuples, lists and dicts.

    >>> x = constant([1, -5])
    >>> run(dmlx.cond(x.sum() > 0, lambda v: v, lambda v: -v, x))
    [-1, 5]
    """
    if not isinstance(pred, Expression | Size):
        return true_fun(*operands) if pred else false_fun(*operands)
    graph, nestings = pred._graph, []

    def first() -> list[Any]:
        leaves, nesting = flattened(true_fun(*operands))
        nestings.append(nesting)
        return leaves

    def second() -> list[Any]:
        return _leaves_like(false_fun(*operands), nestings[0], "the results of both branches")

    def pair(a: Any, b: Any) -> list[Expression]:
        dtype = common_type(a, b) if _is_number(a) or _is_number(b) else None
        return [tensor(a, graph, dtype), tensor(b, graph, dtype)]

    results = branch(as_flag(pred, graph), first, second, pair)
    return nested_as(nestings[0], results)


@with_bodies
def while_loop(
    cond_fun: Callable[[Any], Any], body_fun: Callable[[Any], Any], init_val: Any
) -> Any:
    """Replaces the state by `body_fun(state)` for as long as `cond_fun(state)` is true.

    The state is tensors and numbers, nested in tuples, lists and dicts. Types and shapes stay.

    >>> run(dmlx.while_loop(lambda v: v < 100, lambda v: v * 3, constant(1)))
    243
    """
    initial, nesting = flattened(init_val)
    graph = _graph_for(initial)

    def goes_on(state: list[Expression]) -> Expression:
        return as_flag(cond_fun(nested_as(nesting, state)), graph)

    def trace(state: list[Expression]) -> tuple[list[Any], Loop]:
        loop = Loop(graph)
        loop.carry(goes_on(state))
        current = nested_as(nesting, map(loop.carry, state))
        return _leaves_like(body_fun(current), nesting, "the next state"), loop

    results, loop = _settled(graph, initial, trace)
    return nested_as(nesting, loop.close([goes_on(results), *results], tested=True)[1:])


def _common_length(columns: Sequence[Expression], length: int | None) -> int:
    for column in columns:
        require_rank(column, 1, "each of xs")
    lengths = [column.shape[0] for column in columns]
    if length is not None:
        lengths.append(extent_from(0, length, "length"))
    if not lengths:
        raise ArgumentError("give xs or length")
    if not all(agree(other, lengths[0]) for other in lengths):
        raise ShapeError(f"the scanned inputs have the different lengths {lengths}")
    return lengths[0]


def row_at(column: Expression, place: Expression) -> Expression:
    """`column[place]`, or zeros if it has no rows: a body that never runs is still traced."""
    if same(column.shape[0], 0):
        return filled(column._graph, column.shape[1:], 0, column.dtype)
    return gathered(column, place, 0)


@with_bodies
def scan(
    f: Callable[[Any, Any], tuple[Any, Any]],
    init: Any,
    xs: Any = None,
    length: int | None = None,
    reverse: bool = False,
) -> tuple[Any, Any]:
    """Runs `state, y = f(state, x)` for each `x` along the first axis of `xs`.

    It gives the last state, and each `y` stacked. States, `xs` and `y` may be nested as in
    `while_loop`, and the last two may be None.

    >>> total, running = dmlx.scan(lambda s, x: (s + x, s), 0, constant([1, 2, 3]))
    >>> run(total), run(running)
    (6, [0, 1, 3])
    """
    (initial, nesting), (given, x_nesting) = flattened(init), flattened(xs)
    graph = _graph_for([*initial, *given, length])
    columns = [tensor(x, graph) for x in given]
    trips = _common_length(columns, length)

    def trace(state: list[Expression]) -> tuple[list[Any], Any]:
        loop = Loop(graph)
        place = loop.carry(tensor(trips - 1 if reverse else 0, graph, INT32))
        x = [row_at(column, place) for column in columns]
        current = [loop.carry(value) for value in state]
        outcome = f(nested_as(nesting, current), nested_as(x_nesting, x))
        if not isinstance(outcome, tuple | list) or len(outcome) != 2:
            raise ArgumentError("f must give a pair: the next state, and an output or None")
        rest = loop, place, state, current + x, outcome[1]
        return _leaves_like(outcome[0], nesting, "the next state"), rest

    results, (loop, place, start, parameters, y) = _settled(graph, initial, trace)
    rows, y_nesting = flattened(y)
    rows = [tensor(row, graph) for row in rows]
    stacks = [loop.stack(row, place, trips) for row in rows]
    counter, *ends = loop.close([place + np.int32(-1 if reverse else 1), *results, *stacks], trips)
    body = Body(place._node, tuple(graph._nodes(parameters)), tuple(graph._nodes(results + rows)))
    counts = {"states": len(start), "columns": len(columns), "trips": trips}
    means(step_of(counter), "scan", *start, *columns, traced=[body], reverse=reverse, **counts)
    last = iter(ends)
    return nested_as(nesting, last), nested_as(y_nesting, last)
