"""Building a dmlx graph from a model, for one set of input shapes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import NodeProto, TypeProto, helper

from .._arrays import Array
from .._errors import ArgumentError, Error, UnsupportedError
from .._expression import Expression
from .._graph import Graph
from ._ir import SMALL, Body, Node, Source, Weight
from ._limits import MAX_NESTING, MAX_NODES, MAX_TABLE_ELEMENTS, check_limit
from ._reader import read_standard_body, refusal
from ._registry import CONVERTERS, Converter
from ._schemas import standard_body


@dataclass(slots=True, eq=False)
class Value:
    """What a name stands for: a tensor in one or more forms, a sequence, or an empty optional."""

    array: Array | None = None
    expression: Expression | None = None
    weight: Weight | None = None
    items: tuple[Value, ...] | None = None
    sources: int = 0  # bit i is set if it depends on the value of the model's input i

    @staticmethod
    def of(result: Any, sources: int) -> Value:
        """What a converter returned: an Expression, an array, a Value, or None if unused."""
        if isinstance(result, Expression):
            return Value(expression=result, sources=sources)
        if isinstance(result, Value):
            return result
        return Value() if result is None else Value(np.asarray(result))

    @staticmethod
    def of_weight(weight: Weight) -> Value:
        """A stored tensor."""
        return Value(weight.small, weight=weight)

    @property
    def is_tensor(self) -> bool:
        """False for a sequence and for an empty optional."""
        return self.array is not None or self.expression is not None or self.weight is not None


class NeedsValues(Exception):
    """A shape or a branch depends on the values of the inputs in the bit set `sources`."""

    def __init__(self, sources: int, node: Node) -> None:
        self.sources, self.node = sources, node


@dataclass(slots=True)
class Frame:
    """One run through a body."""

    attributes: Mapping[str, Any]  # of the enclosing function's call
    depth: int = 0
    repeats: int = 1  # how often the enclosing loops are sure to run it
    label: str = ""  # replaces the names of the nodes in ONNX's own function bodies
    scope: dict[str, Value] = field(default_factory=dict)


def translate(
    source: Source, shapes: Sequence[tuple[int, ...]], pinned: Mapping[int, Array]
) -> tuple[Graph, dict[str, Expression]]:
    """The graph and its outputs. Inputs at the positions in `pinned` count as constants."""
    translator = Translator(source)
    inputs = []
    for position, (name, info) in enumerate(source.inputs.items()):
        expression = translator.graph.input(name, shapes[position], np.dtype(info.dtype))
        if position in pinned:
            inputs.append(Value(pinned[position]))
        else:
            inputs.append(Value(expression=expression, sources=1 << position))
    with np.errstate(all="ignore"):
        outputs = translator.run(source.body, inputs, Frame({}))
    named = zip(source.body.outputs, outputs, strict=True)
    return translator.graph, {name: translator.expression(value) for name, value in named}


class Translator:
    """Owns the graph being built."""

    def __init__(self, source: Source) -> None:
        self.graph = Graph()
        self.source = source
        self.nodes_run = 0
        self.table_elements = 0

    def expression(self, value: Value) -> Expression:
        """`value` in the graph."""
        if value.expression is None:
            if value.weight is not None:
                value.expression = self.graph._shared(value.weight.constant)
            elif value.array is not None:
                value.expression = self.graph.constant(value.array)
            else:
                raise UnsupportedError("expected a tensor, not a sequence or an empty optional")
        return value.expression

    def run(self, body: Body, inputs: Sequence[Value | None], frame: Frame) -> list[Value]:
        """Adds the nodes of `body`, and returns its outputs."""
        check_limit(frame.depth, MAX_NESTING, "levels of functions and subgraphs")
        self.nodes_run += len(body.nodes)
        check_limit(self.nodes_run, MAX_NODES, "nodes, once loops are unrolled,")
        scope = frame.scope
        scope.update((name, Value.of_weight(weight)) for name, weight in body.weights.items())
        scope.update(pair for pair in zip(body.inputs, inputs, strict=False) if pair[1] is not None)  # type: ignore[misc]
        refusals: list[tuple[str, str]] = []
        for node in body.nodes:
            if refusals and not all(name in scope for name in node.reads()):
                continue
            try:
                with self.graph._labelled(frame.label or node.name):
                    Call(self, node, frame).convert()
            except Error as error:
                if frame.depth or type(error) is not UnsupportedError:
                    raise type(error)(f"{node}: {error}") from None
                refusals.append((str(node), str(error)))
            except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                raise ArgumentError(f"{node} has invalid inputs or attributes: {error}") from error
        if refusals:
            raise refusal(refusals)
        return [scope[name] if name in scope else Value() for name in body.outputs]


class Call:
    """One node being converted: what a converter may ask of its surroundings."""

    __slots__ = ("attributes", "frame", "graph", "inputs", "node", "translator")

    def __init__(self, translator: Translator, node: Node, frame: Frame) -> None:
        self.translator, self.node, self.frame = translator, node, frame
        self.graph = translator.graph
        self.inputs = [frame.scope.get(name) for name in node.inputs]
        self.attributes = node.attributes
        if node.references:
            given = frame.attributes
            bound = {name: given[key] for name, key in node.references.items() if key in given}
            self.attributes = node.attributes | bound

    def wants(self, output: int) -> bool:
        """Whether anything reads the node's output at this position."""
        return output < len(self.node.outputs) and bool(self.node.outputs[output])

    def known(self, value: Value) -> Array:
        """The elements of `value`, which decide a shape or a branch."""
        if value.array is not None:
            return value.array
        if value.sources:
            raise NeedsValues(value.sources, self.node)
        array = self.graph._evaluate(self.translator.expression(value))
        assert array is not None
        if array.size <= SMALL:
            value.array = array
        return array

    def reserve_table(self, elements: int) -> None:
        """Call before computing, on the host, a table whose size the model chooses."""
        self.translator.table_elements += max(elements, 0)
        what = "elements of tables computed while importing"
        check_limit(self.translator.table_elements, MAX_TABLE_ELEMENTS, what)

    def apply(self, op: str, *inputs: Value | None, **attributes: Any) -> list[Value]:
        """The outputs of another operator, for a converter that works on Values."""
        return self._apply(CONVERTERS[op], inputs, attributes)

    def run(self, body: Body, inputs: Sequence[Value], repeats: int = 1) -> list[Value]:
        """The outputs of a subgraph, which will run `repeats` times in all."""
        outer = self.frame
        if len(inputs) != len(body.inputs):
            raise ArgumentError(f"its subgraph takes {len(body.inputs)} inputs, not {len(inputs)}")
        repeats *= outer.repeats
        check_limit(repeats * max(len(body.nodes), 1), MAX_NODES, "nodes, once loops are unrolled,")
        scope = {name: outer.scope[name] for name in body.captures if name in outer.scope}
        frame = Frame(outer.attributes, outer.depth + 1, repeats, outer.label, scope)
        return self.translator.run(body, inputs, frame)

    def standard_body(self) -> tuple[Value, ...]:
        """The node's outputs, as ONNX itself spells them out."""
        proto = NodeProto.FromString(self.node.serialized)
        own = [item for item in proto.attribute if not item.ref_attr_name]
        own += [
            helper.make_attribute(name, self.attributes[name])
            for name in self.node.references.keys() & self.attributes.keys()
        ]
        proto = NodeProto(
            op_type=proto.op_type,
            domain=proto.domain,
            input=[
                name if value else "" for name, value in zip(proto.input, self.inputs, strict=True)
            ],
            output=proto.output,
            attribute=own,
        )
        types = [self._type_proto(value) for value in self.inputs]
        body = read_standard_body(
            standard_body(proto, self.node.opset, types), self.translator.source.opsets
        )
        return self._inline(body, self.attributes, self.frame.label or self.node.name)

    def convert(self) -> None:
        """Defines the node's outputs in its scope."""
        node = self.node
        results: Sequence[Value]
        if node.refusal:
            raise UnsupportedError(node.refusal)
        if function := self.translator.source.functions.get(node.op):
            results = self._inline(function.body, function.defaults | self.attributes, "")
        elif converter := CONVERTERS.get(node.op):
            results = self._apply(converter, self.inputs, self.attributes)
        else:
            results = self.standard_body()
        if any(node.outputs[len(results) :]):
            raise ArgumentError(f"it has {len(results)} outputs, not {len(node.outputs)}")
        self.frame.scope.update(
            pair for pair in zip(node.outputs, results, strict=False) if pair[0]
        )

    def _inline(self, body: Body, attributes: Mapping[str, Any], label: str) -> tuple[Value, ...]:
        frame = Frame(attributes, self.frame.depth + 1, self.frame.repeats, label)
        return tuple(self.translator.run(body, self.inputs, frame))

    def _type_proto(self, value: Value | None) -> TypeProto:
        if value is None:
            return TypeProto()
        tensor = self.translator.expression(value)
        return helper.make_tensor_type_proto(
            helper.np_dtype_to_tensor_dtype(tensor.dtype), tensor.shape
        )

    def _apply(
        self, converter: Converter, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
    ) -> list[Value]:
        self._check_narrow_weights(inputs)
        if converter.raw:
            results, sources = converter.function(self, *inputs, **attributes), 0
        else:
            operands, sources = self._operands(converter, inputs)
            results = converter.function(self, *operands, **attributes)
        if not isinstance(results, tuple):
            results = (results,)
        return [Value.of(result, sources) for result in results]

    def _check_narrow_weights(self, inputs: Sequence[Value | None]) -> None:
        """Only dequantizing gives the same result from a widened type as from the stored one."""
        for value in inputs:
            narrow = value and value.weight and value.weight.stored_as
            if narrow and not self.node.op.endswith(("DequantizeLinear", "::GatherBlockQuantized")):
                raise UnsupportedError(f"only DequantizeLinear can read {narrow} weights")

    def _operands(
        self, converter: Converter, inputs: Sequence[Value | None]
    ) -> tuple[list[Any], int]:
        """The inputs in the forms that `converter` takes, and the model inputs they depend on."""
        operands: list[Any] = [None] * len(inputs)
        computed = {}
        for slot, value in enumerate(inputs):
            if value is None:
                continue
            if slot in converter.known:
                operands[slot] = self.known(value)
            elif slot in converter.described:
                described = value.array
                operands[slot] = (
                    self.translator.expression(value) if described is None else described
                )
            else:
                computed[slot] = value
        # The product of the sizes bounds the result of broadcasting, gathering or joining them.
        folds = (
            converter.folds
            and math.prod(
                math.inf if value.array is None else value.array.size or 1
                for value in computed.values()
            )
            <= SMALL
        )
        sources = 0
        for slot, value in computed.items():
            if folds or (slot in converter.literal and value.array is not None):
                operands[slot] = value.array
            else:
                operands[slot] = self.translator.expression(value)
                sources |= value.sources
        return operands, sources
