"""Putting a graph's nodes in running order, which some tools that edit models do not keep."""

from collections.abc import Iterable, Sequence

from .._errors import ArgumentError
from ._ir import Node


def running_order(nodes: Sequence[Node], outputs: Iterable[str]) -> list[Node]:
    """The nodes that reach `outputs`, each after those it reads and otherwise as they came."""
    producers = {name: i for i, node in enumerate(nodes) for name in node.outputs if name}
    needs = [[producers[name] for name in node.reads() if name in producers] for node in nodes]

    live: set[int] = set()
    pending = [producers[name] for name in outputs if name in producers]
    while pending:
        if (i := pending.pop()) not in live:
            live.add(i)
            pending += needs[i]

    placed: dict[int, Node] = {}
    waiting: set[int] = set()
    pending = sorted(live, reverse=True)
    while pending:
        i = pending[-1]
        missing = [need for need in needs[i] if need not in placed]
        if not missing:
            placed[pending.pop()] = nodes[i]
        elif i in waiting:
            raise ArgumentError(f"the model has a cycle through {nodes[i]}")
        else:
            waiting.add(i)
            pending += missing
    return list(placed.values())
