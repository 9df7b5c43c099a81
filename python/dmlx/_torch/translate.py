"""Turns the nodes of a functional FX graph into Expressions. Its SymInts become Sizes."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch._higher_order_ops.effects import with_effects
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from .. import random
from .._errors import DTypeError, Error, UnsupportedError
from .._graph import Expression, Graph
from .._graph.sizes import larger, smaller
from . import converters  # noqa: F401
from .registry import RANDOM, Call, find
from .tensors import numpy_type, to_array, typed

_LINALG_CHECK = torch.ops.aten._linalg_check_errors.default
_PLACEMENT = {"dtype", "layout", "device", "pin_memory", "memory_format", "non_blocking"}

# Python's other functions of numbers serve as they are.
_ON_NUMBERS: dict[Any, Callable[..., Any]] = {
    torch.sym_max: larger,
    torch.sym_min: smaller,
    torch.sym_int: int,
    torch.sym_float: float,
    torch.sym_not: operator.not_,
    torch.sym_sum: sum,
    torch.sym_ite: lambda condition, a, b: a if condition else b,
    torch._sym_sqrt: math.sqrt,
}


def _is_python(target: Any) -> bool:
    return target in _ON_NUMBERS or target.__module__ in ("_operator", "math", "builtins")


def needed(module: GraphModule) -> list[Node]:
    """The nodes that the outputs depend on, which leaves out assertions."""
    live = {module.graph.output_node()}
    for node in reversed(module.graph.nodes):
        if node in live:
            live.update(node.all_input_nodes)
    return [node for node in module.graph.nodes if node in live]


def _all_needed(module: GraphModule) -> Iterator[Node]:
    for part in module.modules():
        if isinstance(part, GraphModule):
            yield from needed(part)


def is_random(module: GraphModule) -> bool:
    return any(find(node.target) in RANDOM for node in _all_needed(module))


def require_support(module: GraphModule) -> None:
    """Raises one error for all that dmlx lacks."""
    missing = set()
    for node in _all_needed(module):
        if node.op == "call_function" and not (find(node.target) or _is_python(node.target)):
            missing.add(str(node.target))
        if node.target is with_effects and node.args[1] is not _LINALG_CHECK:
            missing.add(str(node.args[1]))
        if node.target is torch.ops.higher_order.while_loop:
            body = getattr(node.graph.owning_module, node.args[1].target)
            if is_random(body):  # each round would draw the same numbers
                missing.add("random operators inside while_loop")
        for example in tree_leaves(node.meta.get("val")):
            if isinstance(example, torch.Tensor):
                missing.update(_unreadable(example))
    if missing:
        raise UnsupportedError(f"dmlx cannot translate {', '.join(sorted(missing))}")


def _unreadable(example: torch.Tensor) -> Iterator[str]:
    if example.device.type != "cpu":
        yield f"tensors on {example.device.type} (leave them on the CPU, and give dmlx the device)"
    if example.layout != torch.strided:
        yield f"tensors of {example.layout}"
    if example.dtype != torch.bfloat16:  # whose error says what to install
        try:
            numpy_type(example.dtype)
        except DTypeError:
            yield f"tensors of {example.dtype}"


class Translator:
    def __init__(self, graph: Graph, key: Expression | None) -> None:
        self._graph = graph
        self._key = key
        self._draws = itertools.count()

    def values(self, module: GraphModule, arguments: Sequence[Any]) -> dict[Node, Any]:
        """The value of each needed node, given one for each placeholder."""
        values = dict(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in needed(module):
            if node.op == "get_attr":
                values[node] = self._attribute(operator.attrgetter(str(node.target))(module))
            elif node.op == "output":
                values[node] = map_arg(node.args[0], values.__getitem__)
            elif node.op == "call_function":
                try:
                    with self._graph._labelled(node.name):
                        values[node] = self._call(node, values)
                except Error as error:
                    error.args = (f"node {node.name!r} ({node.target}): {error}",)
                    raise
        return values

    def _attribute(self, value: Any) -> Any:
        if isinstance(value, GraphModule):
            return partial(self._outputs, value)
        return typed(to_array(value), self._graph, numpy_type(value.dtype))

    def _outputs(self, module: GraphModule, *arguments: Any) -> Any:
        return self.values(module, arguments)[module.graph.output_node()]

    def _new_key(self) -> Any:
        assert self._key is not None
        return random.fold_in(self._key, next(self._draws))

    def _call(self, node: Node, values: dict[Node, Any]) -> Any:
        target: Any = node.target
        arguments, options = map_arg((node.args, node.kwargs), values.__getitem__)
        if function := find(target):
            if isinstance(target, torch._ops.OpOverload):
                arguments, options = _by_schema(target._schema, arguments, options)
            call = Call(node, self._graph, values.__getitem__, self._new_key)
            result = function(call, *arguments, **options)
        else:
            result = _ON_NUMBERS.get(target, target)(*arguments, **options)
        example = node.meta.get("val")
        if not isinstance(example, torch.Tensor):
            return result
        result = result() if callable(result) else result
        return typed(result, self._graph, numpy_type(example.dtype))


def _by_schema(schema: Any, arguments: Any, options: Any) -> tuple[list[Any], dict[str, Any]]:
    positional, named = list(arguments), {}
    for parameter in schema.arguments[len(arguments) :]:
        value = options.get(parameter.name, parameter.default_value)
        if not parameter.kwarg_only:
            positional.append(value)
        elif parameter.name not in _PLACEMENT:
            named[parameter.name] = value
    return positional, named
