"""The reverse pass: carries gradients from a function's results back to its arguments."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._errors import ShapeError, UnsupportedError
from .._graph import Expression
from .._graph.sizes import shapes_agree
from .._ops.building import apply, cast, filled, graph_of, reshaped, tensor
from .._ops.dtypes import is_float
from .nodes import meaning_of, reached
from .rules import FLAT, RULES, Step

Pullback: TypeAlias = Callable[[Any], tuple[Expression, ...]]

_WITH_BODIES = ("if", "loop", "scan")


def distinct(x: Expression) -> Expression:
    """The same values in a node of their own, which compiles to nothing."""
    return apply("reshape", x, shape=x.shape)


def zeros(like: Expression) -> Expression:
    return filled(like._graph, like.shape, 0, like.dtype)


def gradients(
    primals: Sequence[Expression], seeds: Sequence[tuple[Expression, Expression]]
) -> list[Expression | None]:
    """The primals' gradients, from pairs of a result and its gradient. None stands for zeros.

    Each primal must be `distinct`, so that no use of it from outside the function counts.
    """
    if not primals:
        return []
    graph = graph_of(*primals, *[x for seed in seeds for x in seed])
    meaning = functools.cache(functools.partial(meaning_of, graph))
    value = functools.cache(graph._node)
    sources = {x._node for x in primals}
    first = min(sources)

    def operands(node: int) -> Sequence[int]:
        is_end = node < first or node in sources or meaning(node).op in FLAT
        return () if is_end else meaning(node).operands

    active, steps = {x._node for x in primals if is_float(x.dtype)}, []
    for node in reached([y._node for y, _ in seeds], operands):
        if not active.isdisjoint(operands(node)) and (
            is_float(value(node).dtype) or meaning(node).op in _WITH_BODIES
        ):
            active.add(node)
            steps.append(node)

    found: dict[int, Any] = {}

    def add(node: int, gradient: Expression) -> None:
        # Two formulas for one size may differ, and a rule may have worked in a wider type.
        gradient = reshaped(cast(gradient, value(node).dtype), value(node).shape)
        found[node] = apply("add", found[node], gradient) if node in found else gradient

    for y, gradient in seeds:
        if y._node in active:
            add(y._node, gradient)
    for node in reversed(steps):
        if node not in found:
            continue
        op, nodes, attributes = meaning(node)
        if op == "result":
            found.setdefault(nodes[0], {})[attributes.get("position", 0)] = found.pop(node)
            continue
        if op not in RULES:
            raise UnsupportedError(f"{op} has no derivative; put its operands in stop_gradient")
        wanted = [x in active for x in nodes]
        step = Step(op, [value(x) for x in nodes], value(node), attributes, wanted)
        for x, part in zip(nodes, RULES[op](step, found.pop(node)), strict=True):
            if part is not None and x in active:
                add(x, part)
    return [found.get(x._node) for x in primals]


def vjp(function: Callable[..., Any], *primals: Expression) -> tuple[Any, Pullback]:
    """`function(*primals)`, and a function from its results' gradients to those of the primals.

    The results are one Expression or a sequence of them, and the pullback takes the same, with None
    for zeros. It gives a tuple that has an Expression for each primal.
    """
    arguments = [distinct(x) for x in primals]
    outputs = function(*arguments)
    is_single = isinstance(outputs, Expression)

    def pullback(given: Any) -> tuple[Expression, ...]:
        seeds = []
        for y, gradient in [(outputs, given)] if is_single else zip(outputs, given, strict=True):
            if gradient is not None:
                seed = tensor(gradient, y._graph, y.dtype)
                if not shapes_agree(seed.shape, y.shape):
                    raise ShapeError(f"a result of {y.shape} has no gradient of {seed.shape}")
                seeds.append((y, seed))
        pairs = zip(arguments, gradients(arguments, seeds), strict=True)
        return tuple([zeros(x) if gradient is None else gradient for x, gradient in pairs])

    return outputs, pullback
