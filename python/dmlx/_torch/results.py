"""How a graph's outputs are made from a program's, laid out and aliased as PyTorch traced them.

Code after the graph relies on both: it may call `view`, or write to a slice of an input.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

import torch
from torch.fx import GraphModule, Node
from torch.utils._pytree import tree_map

from .._graph import Expression, Graph
from .._graph.sizes import Size
from .._ops.building import permuted, tensor
from .._ops.complex_numbers import Complex, as_pairs
from .registry import is_view, viewed
from .tensors import inverse, memory_order

# From the graph's arguments and the program's results.
_Maker: TypeAlias = Callable[[Sequence[Any], Sequence[torch.Tensor]], Any]


class Results:
    def __init__(
        self,
        module: GraphModule,
        graph: Graph,
        values: dict[Node, Any],
        as_traced: bool,
        saved: Collection[int],
    ) -> None:
        """The outputs at the positions `saved` are for a backward pass, and alias nothing."""
        outputs: Any = module.graph.output_node().args[0]
        self._inputs = {x: i for i, x in enumerate(module.graph.find_nodes(op="placeholder"))}
        seen = [x for i, x in enumerate(outputs) if i not in saved]
        self._sharing = Counter(viewed(x) for x in seen if isinstance(x, Node))
        self._as_traced = as_traced
        self._values = values
        self._made: dict[Node, _Maker] = {}
        self.expressions: list[Expression] = []
        self.saved: set[int] = set()  # their places among the expressions
        self._makers = []
        for position, output in enumerate(outputs):
            if position in saved:
                self.saved.add(len(self.expressions))
            self._makers.append(
                self._computed(output) if position in saved else self._maker(output)
            )
        if not self.expressions:
            self.expressions.append(graph.constant(False))  # a program needs an output
        del self._values

    def __call__(self, arguments: Sequence[Any], results: Sequence[torch.Tensor]) -> list[Any]:
        return [make(arguments, results) for make in self._makers]

    def _maker(self, source: Any) -> _Maker:
        if isinstance(source, list | tuple | dict):
            parts = tree_map(self._maker, _plain(source))
            return lambda *given: tree_map(lambda make: make(*given), parts)
        if not isinstance(source, Node):
            return lambda *_: source
        if source not in self._made:
            self._made[source] = self._node_maker(source)
        return self._made[source]

    def _node_maker(self, node: Node) -> _Maker:
        if self._as_traced and node in self._inputs:
            position = self._inputs[node]
            return lambda arguments, _: arguments[position]
        owner = viewed(node)
        if (
            self._as_traced
            and is_view(node)
            and (owner in self._inputs or self._sharing[owner] > 1)
        ):
            view: Any = node.target
            positional, named = self._maker(node.args), self._maker(node.kwargs)
            return lambda *given: view(*positional(*given), **named(*given))
        return self._computed(node)

    def _computed(self, node: Node) -> _Maker:
        value, example, place = self._values[node], node.meta.get("val"), len(self.expressions)
        if not isinstance(value, Expression | Size):
            return lambda *_: value
        if not isinstance(example, torch.Tensor):
            self.expressions.append(tensor(value))
            return lambda _, results: results[place].item()
        order = memory_order(example) if self._as_traced else list(range(example.ndim))
        if isinstance(value, Complex):
            self.expressions.append(as_pairs(value.transpose(order)))
            return lambda _, results: _as_complex(results[place]).permute(inverse(order)).detach()
        self.expressions.append(permuted(tensor(value), order))
        if order == (back := inverse(order)) == sorted(order):
            return lambda _, results: results[place]
        # Detached, so that autograd does not take it for a view.
        return lambda _, results: results[place].permute(back).detach()


def _as_complex(pairs: torch.Tensor) -> torch.Tensor:
    if not pairs.numel():  # NumPy gives an empty array strides that PyTorch cannot view
        pairs = pairs.new_empty(pairs.shape)
    return torch.view_as_complex(pairs)


def _plain(container: Any) -> Any:
    return dict(container) if isinstance(container, dict) else list(container)
