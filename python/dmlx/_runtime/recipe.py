"""Everything that a Program is compiled from, which is also what its pickle holds."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, get_args

from .. import _core
from .._errors import ArgumentError

Precision: TypeAlias = Literal["float32", "float16"]
WeightFormat: TypeAlias = Literal["int8", "int4"] | None

_WEIGHT_BITS: dict[WeightFormat, int] = {None: 0, "int8": 8, "int4": 4}


@dataclass(frozen=True)
class Options:
    """The caller's choices, which every front end takes."""

    precision: Precision = "float32"
    tune: bool = False
    weights: WeightFormat = None

    def __post_init__(self) -> None:
        if self.precision not in get_args(Precision):
            raise ArgumentError(f"precision must be 'float32' or 'float16', got {self.precision!r}")
        if not isinstance(self.weights, str | None) or self.weights not in _WEIGHT_BITS:
            raise ArgumentError(f"weights must be 'int8', 'int4' or None, got {self.weights!r}")

    @property
    def weight_bits(self) -> int:
        return _WEIGHT_BITS[self.weights]


@dataclass(frozen=True)
class Recipe:
    graph: _core.Graph
    returned: tuple[str, ...]  # the names of the graph's first outputs
    kept: tuple[str, ...]  # and of the others
    options: Options
    optimize: bool = True

    def __reduce__(self) -> tuple[Any, ...]:
        fields = {name: value for name, value in vars(self).items() if name != "graph"}
        return _rebuild, (_spelled(self.graph), fields)


def _spelled(graph: _core.Graph) -> tuple[Any, ...]:
    nodes = [graph.node(index) for index in range(len(graph))]
    for index, node in enumerate(nodes):
        node["bodies"] = [_spelled(body) for body in node["bodies"]]
        if node["op"] == "constant":
            node["values"] = graph.evaluate(index)
    return nodes, graph.checks, graph.outputs


def _graph(nodes: list[dict[str, Any]], checks: list[Any], outputs: list[int]) -> _core.Graph:
    graph = _core.Graph()
    for node in nodes:
        graph.set_label(node["label"])
        attributes = node["attributes"]
        if node["op"] == "input":
            defines = attributes.get("defines", [])
            graph.add_input(node["label"], node["dtype"], node["shape"], defines)
        elif node["op"] == "constant":
            graph.add_constant(_core.Constant(node["values"]))
        else:
            bodies = [_graph(*body) for body in node["bodies"]]
            graph.add(node["op"], node["operands"], attributes, bodies)
    for check in checks:
        graph.add_check(*check)
    return graph.with_outputs(outputs)


def _rebuild(graph: tuple[Any, ...], fields: dict[str, Any]) -> Recipe:
    return Recipe(_graph(*graph), **fields)
