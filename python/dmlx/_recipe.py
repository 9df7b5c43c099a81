"""Everything that a Program is compiled from, which is also what its pickle holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from . import _core
from ._errors import ArgumentError

Precision: TypeAlias = Literal["float32", "float16"]


def check_precision(precision: str) -> None:
    if precision not in get_args(Precision):
        raise ArgumentError(f"precision must be 'float32' or 'float16', got {precision!r}")


@dataclass(frozen=True)
class Recipe:
    graph: _core.Graph
    returned: tuple[str, ...]  # the names of the graph's first outputs
    kept: tuple[str, ...]  # and of the others
    precision: Precision = "float32"
    tune: bool = False
    optimize: bool = True

    def __post_init__(self) -> None:
        check_precision(self.precision)

    def __reduce__(self) -> tuple[Any, ...]:
        nodes = [self.graph.node(index) for index in range(len(self.graph))]
        for index, node in enumerate(nodes):
            if node["op"] == "constant":
                node["values"] = self.graph.evaluate(index)
        fields = {name: value for name, value in vars(self).items() if name != "graph"}
        return _rebuild, (nodes, self.graph.outputs, fields)


def _rebuild(nodes: list[dict[str, Any]], outputs: list[int], fields: dict[str, Any]) -> Recipe:
    graph = _core.Graph()
    for node in nodes:
        graph.set_label(node["label"])
        if node["op"] == "input":
            graph.add_input(node["label"], node["dtype"], node["shape"])
        elif node["op"] == "constant":
            graph.add_constant(_core.Constant(node["values"]))
        else:
            graph.add(node["op"], node["operands"], node["attributes"])
    return Recipe(graph.with_outputs(outputs), **fields)
