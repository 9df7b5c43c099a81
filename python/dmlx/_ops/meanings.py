"""What a composition stands for, where differentiating its primitives would be wrong or slow."""

from __future__ import annotations

from typing import Any, NamedTuple

from .._graph.graph import Expression, Meaning


class Body(NamedTuple):
    """A branch or a loop's body, as it was traced: its nodes stay in the graph, from `first` on."""

    first: int
    parameters: tuple[int, ...]
    results: tuple[int, ...]


def means(result: Expression, op: str, *operands: Expression, **attributes: Any) -> Expression:
    """Notes what `result`, which was built from the operands just now, stands for."""
    nodes = tuple([x._node for x in operands])
    if result._node not in nodes:
        result._graph._meanings[result._node] = Meaning(op, nodes, attributes)
    return result


def step_of(result: Expression) -> Expression:
    """The branch or the loop that gave `result`."""
    [step] = result._graph._core.node(result._node)["operands"]
    return result._graph._node(step)
