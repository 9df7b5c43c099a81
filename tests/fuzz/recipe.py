"""A graph as lines of Python, with its inputs at one or several sizes."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np

import dmlx

from .values import Line, Value, evaluate


class Leaf(NamedTuple):
    arrays: tuple  # one for each call
    constant: bool
    operands = ()


def values_of(node, values):
    """The node's value in each call."""
    if isinstance(node, Leaf):
        return tuple(map(Value.of, node.arrays))
    calls = zip(*[values[name] for name in node.operands], strict=True)
    return tuple(evaluate(node, dict(zip(node.operands, call, strict=True))) for call in calls)


@dataclasses.dataclass(frozen=True)
class Recipe:
    nodes: dict  # name to Leaf or Line, operands first
    outputs: tuple

    @functools.cached_property
    def values(self):
        values = {}
        for name, node in self.nodes.items():
            values[name] = values_of(node, values)
        return values

    def pruned(self):
        live = set(self.outputs)
        for name, node in reversed(self.nodes.items()):
            live.update(node.operands if name in live else ())
        return Recipe({name: n for name, n in self.nodes.items() if name in live}, self.outputs)

    @property
    def inputs(self):
        leaves = {name: node for name, node in self.nodes.items() if isinstance(node, Leaf)}
        return {name: leaf.arrays for name, leaf in leaves.items() if not leaf.constant}

    @property
    def calls(self):
        count = len(self.values[self.outputs[0]])
        return [{name: x[call] for name, x in self.inputs.items()} for call in range(count)]

    def _traced(self, graph, inputs):
        scope = {"np": np, "nn": dmlx, **inputs}
        for name, node in self.nodes.items():
            if isinstance(node, Line):
                scope[name] = eval(node.code, scope)
            elif node.constant:
                scope[name] = graph.constant(node.arrays[0])
        return [scope[name] for name in self.outputs]

    def run(self, device, way):
        """The outputs of each call, all from one Program or one `jit`."""
        if way == "jit":
            # It takes each axis for a size of its own, and finds the relations between them.
            def function(anchor, inputs):
                return self._traced(anchor._graph, inputs)

            compiled = dmlx.jit(function, device=device, dynamic=True)
            return [compiled(np.zeros(()), call) for call in self.calls]
        graph, inputs, names = dmlx.Graph(), {}, {}
        for name, arrays in self.inputs.items():
            axes = [
                names.setdefault(sizes, f"n{len(names)}") if len(set(sizes)) > 1 else sizes[0]
                for sizes in zip(*[array.shape for array in arrays], strict=True)
            ]
            inputs[name] = graph.input(name, axes, arrays[0].dtype)
        program = graph._compile(self._traced(graph, inputs), device, optimize=way == "passes on")
        return [program.run(call) for call in self.calls]

    def __str__(self):
        lines = []
        for name, node in self.nodes.items():
            if isinstance(node, Line):
                lines.append(f"{name} = {node.source}")
                continue
            role, first = "constant" if node.constant else "input", node.arrays[0]
            shapes = " ".join(map(str, dict.fromkeys(array.shape for array in node.arrays)))
            shown = np.array2string(first.ravel(), threshold=24, max_line_width=300)
            lines.append(f"{name}: {role} {first.dtype}{shapes} = {shown}")
        return "\n".join([*lines, f"outputs: {', '.join(self.outputs)}"])
