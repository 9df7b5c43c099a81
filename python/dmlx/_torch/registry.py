"""The table from PyTorch's operators to the functions that translate them.

A name is that of an ATen operator with or without its overload, such as "max.dim" or "add", or has
its namespace first, as "prims::iota" does. A converter takes the operator's arguments with their
defaults filled in, less those that only place the result or name its type. Whatever it gives is
cast to the type that PyTorch traced. One of several results may be a function, called if needed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import torch
from torch.fx import Node

from .._graph import Expression, Graph
from .._ops.dtypes import DType
from .tensors import numpy_type

Converter: TypeAlias = Callable[..., Any]
_Function = TypeVar("_Function", bound=Converter)

CONVERTERS: dict[str, Converter] = {}
RANDOM: set[Converter] = set()


@dataclass(frozen=True)
class Call:
    """One node, as its converter sees it."""

    node: Node
    graph: Graph
    value_of: Callable[[Node], Any]
    new_key: Callable[[], Expression]

    @property
    def dtype(self) -> DType:
        """That of the result, or of the first one."""
        example = self.node.meta["val"]
        return numpy_type((example[0] if isinstance(example, tuple | list) else example).dtype)

    def example(self, position: int) -> Any:
        """An argument as PyTorch traced it."""
        argument = self.node.args[position]
        return argument.meta["val"] if isinstance(argument, Node) else argument


def converter(*names: str, draws: bool = False) -> Callable[[_Function], _Function]:
    """Registers a function that takes the Call before the arguments."""

    def register(function: _Function) -> _Function:
        CONVERTERS.update(dict.fromkeys(names, function))
        if draws:
            RANDOM.add(function)
        return function

    return register


def table(
    functions: Mapping[str, Converter], adapt: Callable[[Converter], Converter] | None = None
) -> None:
    """Registers functions of the arguments alone. A key may hold several names."""
    for names, function in functions.items():
        converter(*names.split())((adapt or _without_call)(function))


def _without_call(function: Converter) -> Converter:
    return lambda call, *arguments, **options: function(*arguments, **options)


def find(target: Any) -> Converter | None:
    if isinstance(target, torch._ops.HigherOrderOperator):
        return CONVERTERS.get(f"higher_order::{target.name()}")
    if not isinstance(target, torch._ops.OpOverload) or target._schema.is_mutable:
        return None
    name = target._schema.name.removeprefix("aten::")
    return CONVERTERS.get(f"{name}.{target._overloadname}") or CONVERTERS.get(name)


def is_view(node: Node) -> bool:
    """Whether its result shares the memory of its first argument."""
    if node.op != "call_function":
        return False
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target.is_view) or node.target is torch.ops.aten._unsafe_view.default
    source = node.args[0] if node.args else None
    return node.target.__name__ == "getitem" and isinstance(source, Node) and is_view(source)


def viewed(node: Any) -> Node:
    """The node that owns the memory of this one."""
    while is_view(node):
        node = node.args[0]
    assert isinstance(node, Node)
    return node
