"""An ONNX model as plain data: it keeps no protobuf alive, and it pickles."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .. import _core
from .._runtime.arrays import Array
from .._runtime.calling import ValueInfo as ValueInfo

# Tensors up to this size may be worked on with NumPy while a model is specialised.
SMALL = 4096


class Weight:
    """A tensor stored in the model, copied and hashed once for all specialisations."""

    __slots__ = ("bits", "constant", "dtype", "shape", "small", "stored_as")

    def __init__(
        self,
        values: Array | _core.Constant,
        stored_as: str | None = None,
        unpacked_shape: tuple[int, ...] | None = None,
    ) -> None:
        """With `unpacked_shape`, each byte of `values` still holds several narrow integers."""
        self.constant = values if isinstance(values, _core.Constant) else _core.Constant(values)
        self.dtype = self.constant.dtype
        self.shape = unpacked_shape or self.constant.shape
        size = math.prod(self.shape)
        self.bits = 8 * math.prod(values.shape) // size if unpacked_shape else None
        self.small = self.constant.view() if size <= SMALL else None
        self.stored_as = stored_as  # the ONNX type, if it is narrower than `dtype`

    def __reduce__(self) -> tuple[Any, ...]:
        return Weight, (self.constant.view(), self.stored_as, self.shape if self.bits else None)


@dataclass(slots=True)
class Node:
    """One call of an operator or function. An empty name is an absent input or unused output."""

    op: str  # prefixed with "domain::" outside the default domain
    name: str
    opset: int  # of the operator's domain
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]
    references: dict[str, str]  # attributes that take their value from the enclosing function
    serialized: bytes = b""  # kept if ONNX may have to build a function body for this node
    refusal: str = ""  # why it cannot run, if that is plain before any shape is known

    def __str__(self) -> str:
        return f"{self.op} {self.name!r}"

    def subgraphs(self) -> Iterator[Body]:
        """The graphs among the attributes."""
        return (value for value in self.attributes.values() if isinstance(value, Body))

    def reads(self) -> Iterator[str]:
        """The names of its inputs, and those that its subgraphs capture."""
        yield from filter(None, self.inputs)
        for body in self.subgraphs():
            yield from body.captures


@dataclass(slots=True)
class Body:
    """A graph, subgraph or function. Its nodes all reach an output, and are in running order."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    weights: dict[str, Weight]
    nodes: list[Node]
    captures: frozenset[str]  # the names it reads from enclosing graphs
    output_infos: tuple[ValueInfo, ...] = ()


@dataclass(slots=True)
class Function:
    """A body that calls inline, with the default values of its attributes."""

    body: Body
    defaults: dict[str, Any]


class Metadata(NamedTuple):
    """What a model says of itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(slots=True)
class Source:
    """A whole model."""

    inputs: dict[str, ValueInfo]
    outputs: dict[str, ValueInfo]
    body: Body
    functions: dict[str, Function]
    opsets: dict[str, int]
    metadata: Metadata
    # The weights that are also inputs. Each stays a constant until a call gives it a value.
    defaults: dict[str, ValueInfo] = field(default_factory=dict)
    is_random: bool = False
