"""Reads a graph's nodes back as their meanings, and builds a traced body again on new operands."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._errors import UnsupportedError
from .._graph import Expression, Graph
from .._graph.graph import Meaning
from .._graph.sizes import from_core
from .._ops.meanings import Body


def _sized(graph: Graph, value: Any) -> Any:
    return [from_core(graph, size) for size in value] if isinstance(value, list) else value


def meaning_of(graph: Graph, node: int) -> Meaning:
    """A branch's or a loop's operands end with the outer nodes that its bodies read."""
    meaning = graph._meanings.get(node)
    if meaning is None:
        fields = graph._core.node(node)
        attributes = {name: _sized(graph, value) for name, value in fields["attributes"].items()}
        return Meaning(fields["op"], tuple(fields["operands"]), attributes)
    if "traced" in meaning.attributes:
        attributes = dict(meaning.attributes)
        bodies = attributes.pop("traced")
        outer = tuple(sorted({x for body in bodies for x in _outer_nodes(graph, body)}))
        attributes["bodies"] = [b._replace(parameters=b.parameters + outer) for b in bodies]
        meaning = graph._meanings[node] = Meaning(meaning.op, meaning.operands + outer, attributes)
    return meaning


def reached(roots: Iterable[int], operands: Callable[[int], Iterable[int]]) -> list[int]:
    """The roots and all that `operands` leads to from them, in the order they were built."""
    found, pending = set(), list(roots)
    while pending:
        if (node := pending.pop()) not in found:
            found.add(node)
            pending.extend(operands(node))
    return sorted(found)


def _nodes_of(graph: Graph, body: Body) -> list[int]:
    def operands(node: int) -> list[int]:
        if node < body.first or node in body.parameters:
            return []
        return [*graph._core.node(node)["operands"], *meaning_of(graph, node).operands]

    return [node for node in reached(body.results, operands) if node not in body.parameters]


def _outer_nodes(graph: Graph, body: Body) -> list[int]:
    nodes = _nodes_of(graph, body)
    return [x for x in nodes if x < body.first or graph._core.node(x)["op"] == "input"]


def require_settled_sizes(graph: Graph, step: int) -> None:
    """A size that a body defines has one definition, so that body cannot be built twice."""
    for body in graph._core.node(step)["bodies"]:
        if any("defines" in body.node(node)["attributes"] for node in range(len(body))):
            raise UnsupportedError(
                "cannot differentiate a branch or a loop in which data decides a size"
            )


def replayed(graph: Graph, body: Body, arguments: Sequence[Expression]) -> list[Expression]:
    """The body's results for other values of its parameters."""
    renamed = dict(zip(body.parameters, graph._nodes(arguments), strict=True))
    for node in _nodes_of(graph, body):
        fields = graph._core.node(node)
        if not fields["operands"]:
            renamed[node] = node
            continue
        operands = [renamed[x] for x in fields["operands"]]
        copy = graph._core.add(fields["op"], operands, fields["attributes"], fields["bodies"])[0]
        renamed[node] = copy
        if meaning := graph._meanings.get(node):
            operands = [renamed[x] for x in meaning.operands]
            graph._meanings[copy] = meaning._replace(operands=tuple(operands))
    return [graph._node(renamed[node]) for node in body.results]
