"""Draws graphs through Graphviz."""

import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence

from .. import _core

# Graphviz takes minutes to lay out more, too long for a notebook to do unasked.
_MAX_NODES_IN_NOTEBOOK = 1000
_SHAPES = {"input": "ellipse", "constant": "note"}
_ESCAPES = {code: " " for code in range(32)} | str.maketrans(
    {"\\": "\\\\", '"': '\\"', "&": "&amp;"}
)


def _label(*lines: str) -> str:
    return '"' + "\\n".join(line.translate(_ESCAPES) for line in lines if line) + '"'


class Drawable(ABC):
    @abstractmethod
    def _drawn(self) -> tuple[_core.Graph, Sequence[str]]:
        """The graph, and the names of its outputs."""

    def to_dot(self) -> str:
        """The graph in Graphviz's DOT language. Notebooks draw it when `dot` is installed."""
        graph, names = self._drawn()
        lines = ["digraph {"]
        for index in range(len(graph)):
            node = graph.node(index)
            label = _label(node["op"], f"{node['dtype']}{node['shape']}", node["label"])
            lines.append(f"  n{index} [label={label}, shape={_SHAPES.get(node['op'], 'box')}];")
            lines += [f"  n{operand} -> n{index};" for operand in node["operands"]]
        for position, (index, name) in enumerate(zip(graph.outputs, names, strict=True)):
            lines.append(f"  output{position} [label={_label(name)}, shape=doubleoctagon];")
            lines.append(f"  n{index} -> output{position};")
        return "\n".join([*lines, "}", ""])

    def _repr_svg_(self) -> str | None:
        dot = shutil.which("dot")
        if dot is None or len(self._drawn()[0]) > _MAX_NODES_IN_NOTEBOOK:
            return None
        return subprocess.check_output([dot, "-Tsvg"], input=self.to_dot(), encoding="utf-8")
