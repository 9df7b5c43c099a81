"""A graph as lines of Python, with NumPy's value for each line and a bound on its error."""

import dataclasses
import functools
import re
from typing import NamedTuple

import numpy as np

import dmlx
from ops import references

_NAME = re.compile(r"\bv\d+\b")
# Float32 functions are good to a few units in the last place, and sums depend on their order.
_ULPS = {2: 2, 4: 16, 8: 16}
_LARGEST = 1000


class IllConditionedError(ValueError):
    """A line whose result the rounding of its operands could change by a lot."""


class Line(NamedTuple):
    """`kind` says how rounding affects the line.

    "move" adds no error. "grid" adds none if operands and result are small multiples of 1/16.
    "smooth" always rounds. "step" is discontinuous, so its operands must be exact.
    """

    source: str
    kind: str

    @property
    def operands(self):
        return list(dict.fromkeys(_NAME.findall(self.source)))


class Leaf(NamedTuple):
    array: np.ndarray
    constant: bool
    operands = ()


class Value(NamedTuple):
    """Floats are held in float64. `error` bounds how far a right result may be from `array`."""

    array: np.ndarray
    dtype: np.dtype
    error: float = 0.0

    @classmethod
    def of(cls, array):
        return cls(array.astype(np.float64) if array.dtype.kind == "f" else array, array.dtype)


@functools.lru_cache(maxsize=4096)
def _compiled(source):
    return compile(source, "<line>", "eval")


def _numpy(line, arrays):
    with np.errstate(all="ignore"):
        return np.asarray(eval(_compiled(line.source), {"np": np, "nn": references, **arrays}))


def _largest(array):
    return float(np.abs(array.astype(np.float64)).max(initial=0))


def _on_grid(array):
    return _largest(array) <= 16 and (array.dtype.kind != "f" or not (array * 16 % 1).any())


def _inherited_error(line, operands, result):
    """How far the result moves when each operand moves by its own bound."""
    rng, error = np.random.default_rng(0), 0.0
    for signs in ([1], [-1, 1], [-1, 1]):
        moved = {
            name: v.array + v.error * rng.choice(signs, v.array.shape) if v.error else v.array
            for name, v in operands.items()
        }
        error = max(error, _largest(_numpy(line, moved) - result))
    return max(error, *[v.error for v in operands.values()])


def evaluate(node, values):
    if isinstance(node, Leaf):
        return Value.of(node.array)
    operands = {name: values[name] for name in node.operands}
    inexact = any(v.error for v in operands.values())
    if inexact and node.kind == "step":
        raise IllConditionedError(node.source)
    typed = _numpy(node, {name: v.array.astype(v.dtype) for name, v in operands.items()})
    if typed.dtype.kind != "f":
        return Value.of(typed)
    result = _numpy(node, {name: v.array for name, v in operands.items()}).astype(np.float64)
    arrays = [result, *[v.array for v in operands.values()]]
    scale = np.max([_largest(array) for array in arrays])
    error = _inherited_error(node, operands, result) if inexact else 0.0
    if node.kind == "smooth" or (
        node.kind != "move" and (inexact or not all(map(_on_grid, arrays)))
    ):
        # Part of a smooth line may be computed in the narrower float type of one operand.
        parts = [np.promote_types(v.dtype, np.float16) for v in operands.values()]
        coarsest = min([typed.dtype, *parts * (node.kind == "smooth")], key=lambda t: t.itemsize)
        error += _ULPS[coarsest.itemsize] * float(np.finfo(coarsest).eps) * max(scale, 1)
    if not (scale <= _LARGEST and error <= 0.05):
        raise IllConditionedError(node.source)
    return Value(result, typed.dtype, error)


@dataclasses.dataclass(frozen=True)
class Recipe:
    nodes: dict  # name to Leaf or Line, operands first
    outputs: tuple

    @functools.cached_property
    def values(self):
        values = {}
        for name, node in self.nodes.items():
            values[name] = evaluate(node, values)
        return values

    def pruned(self):
        live = set(self.outputs)
        for name, node in reversed(self.nodes.items()):
            live.update(node.operands if name in live else ())
        return Recipe({name: n for name, n in self.nodes.items() if name in live}, self.outputs)

    def run(self, device, optimize):
        graph, scope, inputs = dmlx.Graph(), {"np": np, "nn": dmlx}, {}
        for name, node in self.nodes.items():
            if isinstance(node, Line):
                scope[name] = eval(_compiled(node.source), scope)
            elif node.constant:
                scope[name] = graph.constant(node.array)
            else:
                scope[name] = graph.input(name, node.array.shape, node.array.dtype)
                inputs[name] = node.array
        outputs = [scope[name] for name in self.outputs]
        return graph._compile(outputs, device, optimize=optimize).run(inputs)

    def __str__(self):
        lines = []
        for name, node in self.nodes.items():
            if isinstance(node, Line):
                lines.append(f"{name} = {node.source}")
            else:
                role, array = "constant" if node.constant else "input", node.array
                shown = np.array2string(array.ravel(), threshold=12, max_line_width=200)
                lines.append(f"{name}: {role} {array.dtype}{array.shape} = {shown}")
        return "\n".join([*lines, f"outputs: {', '.join(self.outputs)}"])
