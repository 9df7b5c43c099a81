"""Building a dmlx graph from a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx import NodeProto, TypeProto, helper

from .._errors import ArgumentError, Error, UnsupportedError
from .._graph import Expression, Graph
from .._graph.sizes import Size, is_fixed, same
from .._ops import bitcast, stack
from .._ops.building import cast, read_sizes, reshaped, tensor
from .._ops.dtypes import BOOL, INT64, is_float
from .._ops.quantization import unpacked
from .._runtime.arrays import Array
from ._ir import SMALL, Body, Node, Source, Weight
from ._limits import (
    MAX_NESTING,
    MAX_NODES,
    MAX_READ_ELEMENTS,
    MAX_SIZES,
    MAX_TABLE_ELEMENTS,
    check_limit,
)
from ._reader import read_standard_body, refusal
from ._registry import CONVERTERS, Converter
from ._schemas import standard_body
from ._types import NARROW_INTEGERS


@dataclass(slots=True, eq=False)
class Value:
    """What a name stands for: a tensor in one or more forms, a sequence, or an empty optional."""

    array: Array | None = None
    expression: Expression | None = None
    weight: Weight | None = None
    items: tuple[Value, ...] | None = None
    sizes: Sizes | None = None
    # Works out `sizes` from the node's inputs, so that a computed shape keeps its fixed parts.
    derive: Callable[[], Value | None] | None = None

    @staticmethod
    def of(result: Any) -> Value:
        """What a converter returned: an Expression, an array, a Value, or None if unused."""
        if isinstance(result, Expression):
            return Value(expression=result)
        if isinstance(result, Value):
            return result
        return Value() if result is None else Value(np.asarray(result))

    @staticmethod
    def of_sizes(sizes: Any, dtype: np.dtype[Any]) -> Value:
        """Ints and Sizes, as the elements of a tensor of `dtype`."""
        elements = np.array(sizes, object)
        if is_fixed(*elements.flat):
            return Value(elements.astype(dtype))
        return Value(sizes=Sizes(elements, dtype))

    @staticmethod
    def of_weight(weight: Weight) -> Value:
        """A stored tensor."""
        return Value(weight.small, weight=weight)

    @property
    def form(self) -> Any:
        """Whichever form it has, for its shape and dtype. None unless it is a tensor."""
        forms = (self.array, self.expression, self.sizes, self.weight)
        return next((form for form in forms if form is not None), None)

    @property
    def is_tensor(self) -> bool:
        """False for a sequence and for an empty optional."""
        return self.form is not None


class Sizes(NamedTuple):
    """A small tensor of integers or booleans that vary with the sizes of a call."""

    elements: Array  # of objects
    dtype: np.dtype[Any]

    @property
    def shape(self) -> tuple[int, ...]:
        return self.elements.shape


def _could_be_sizes(value: Value) -> bool:
    form = value.form
    return (
        form is not None
        and (form.dtype == BOOL or (form.dtype.kind == "i" and form.dtype.itemsize >= 4))
        and is_fixed(*form.shape)
        and math.prod(form.shape) <= MAX_SIZES
    )


@dataclass(slots=True)
class Frame:
    """One run through a body."""

    attributes: Mapping[str, Any]  # of the enclosing function's call
    depth: int = 0
    repeats: int = 1  # how often the enclosing loops are sure to run it
    label: str = ""  # replaces the names of the nodes in ONNX's own function bodies
    scope: dict[str, Value] = field(default_factory=dict)
    trips: tuple[Expression, ...] = ()  # which one each enclosing loop is on, as the program runs


def translate(source: Source, graph: Graph, inputs: Sequence[Expression]) -> dict[str, Expression]:
    """Adds the model to `graph`, and gives its outputs."""
    translator = Translator(source, graph)
    if source.is_random:
        *inputs, state = inputs
        translator.random_state = tuple(state)
    with np.errstate(all="ignore"):
        outputs = translator.run(source.body, [Value.of(x) for x in inputs], Frame({}))
    named = zip(source.body.outputs, outputs, strict=True)
    return {name: translator.expression(value) for name, value in named}


class Translator:
    """Holds the graph being built."""

    def __init__(self, source: Source, graph: Graph) -> None:
        self.graph = graph
        self.source = source
        self.nodes_run = 0
        self.table_elements = 0
        self.random_state: tuple[Expression, ...] | None = None
        self.draws = 0

    def expression(self, value: Value) -> Expression:
        """`value` in the graph."""
        if value.expression is None:
            if (weight := value.weight) is not None:
                value.expression = self.graph._shared(weight.constant)
                if weight.bits:
                    fields = unpacked(value.expression, weight.bits)
                    value.expression = reshaped(fields, weight.shape)
            elif value.array is not None:
                value.expression = self.graph.constant(value.array)
            elif value.sizes is not None:
                elements, dtype = value.sizes
                parts = [tensor(size, self.graph, INT64) for size in elements.flat]
                value.expression = cast(reshaped(stack(parts), elements.shape), dtype)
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

    def constant(self, value: Value) -> Array | None:
        """The elements of `value`, if they are the same in every call."""
        if value.array is not None or value.sizes is not None:
            return value.array
        array = self.graph._evaluate(self.translator.expression(value))
        if array is not None and array.size <= SMALL:
            value.array = array
        return array

    def known(self, value: Value) -> Array:
        """The elements of `value`, which decide a shape or a branch.

        Integers that vary come as an array of objects, ints and Sizes. Floats that vary are pinned.
        """
        if value.derive is not None:
            derived, value.derive = value.derive(), None
            if derived is not None:
                value.array, value.sizes = derived.array, derived.sizes
        if value.sizes is None and (array := self.constant(value)) is not None:
            return array
        if value.sizes is None:
            x = self.translator.expression(value)
            check_limit(int(x.size), MAX_READ_ELEMENTS, "computed elements that decide a shape")
            shape = tuple(map(int, x.shape))
            if is_float(x.dtype):
                bits = bitcast(x, f"int{8 * x.dtype.itemsize}")
                numbers = np.array(list(map(int, read_sizes(bits, "bits"))), bits.dtype)
                value.array = numbers.reshape(shape).view(x.dtype)
                return value.array
            sizes = read_sizes(cast(x, INT64), "size")
            value.sizes = Sizes(np.array(sizes, object).reshape(shape), x.dtype)
        return value.sizes.elements

    def reserve_table(self, elements: int) -> None:
        """Call before computing, on the host, a table whose size the model chooses."""
        self.translator.table_elements += max(elements, 0)
        what = "elements of tables computed while importing"
        check_limit(self.translator.table_elements, MAX_TABLE_ELEMENTS, what)

    def apply(self, op: str, *inputs: Value | None, **attributes: Any) -> list[Value]:
        """The outputs of another operator, for a converter that works on Values."""
        return self._apply(CONVERTERS[op], inputs, attributes)

    def run(
        self,
        body: Body,
        inputs: Sequence[Value],
        repeats: int = 1,
        trips: Sequence[Expression] = (),
    ) -> list[Value]:
        """The outputs of a subgraph, which will run `repeats` times in all."""
        outer = self.frame
        if len(inputs) != len(body.inputs):
            raise ArgumentError(f"its subgraph takes {len(body.inputs)} inputs, not {len(inputs)}")
        repeats *= outer.repeats
        check_limit(repeats * max(len(body.nodes), 1), MAX_NODES, "nodes, once loops are unrolled,")
        scope = {name: outer.scope[name] for name in body.captures if name in outer.scope}
        frame = Frame(
            outer.attributes, outer.depth + 1, repeats, outer.label, scope, (*outer.trips, *trips)
        )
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
        frame = Frame(
            attributes, self.frame.depth + 1, self.frame.repeats, label, trips=self.frame.trips
        )
        return tuple(self.translator.run(body, self.inputs, frame))

    def _type_proto(self, value: Value | None) -> TypeProto:
        if value is None:
            return TypeProto()
        x = self.translator.expression(value)
        shape = [str(size) if isinstance(size, Size) else size for size in x.shape]
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), shape)

    def _apply(
        self, converter: Converter, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
    ) -> list[Value]:
        self._check_narrow_weights(inputs)
        on_sizes, given = converter.on_sizes, [value for value in inputs if value is not None]
        if on_sizes is None or not all(map(_could_be_sizes, given)):
            return self._call(converter, inputs, attributes)
        varying = [value.sizes is not None for value in given if value.array is None]
        if varying and all(varying) and (results := on_sizes(self, inputs, attributes)):
            return results
        results = self._call(converter, inputs, attributes)
        first = results[0]
        # One computed number is read as it is: working it out from its inputs would read them all.
        is_one_number = converter.computes and same(first.form.size, 1)
        if first.array is None and _could_be_sizes(first) and not is_one_number:
            first.derive = lambda: next(iter(on_sizes(self, inputs, attributes)), None)
        return results

    def _call(
        self, converter: Converter, inputs: Sequence[Value | None], attributes: Mapping[str, Any]
    ) -> list[Value]:
        operands = inputs if converter.raw else self._operands(converter, inputs)
        results = converter.function(self, *operands, **attributes)
        return [Value.of(x) for x in (results if isinstance(results, tuple) else (results,))]

    def _check_narrow_weights(self, inputs: Sequence[Value | None]) -> None:
        """Other operators would give another result from a widened type than the stored one."""
        quantizes = self.node.op.rpartition("::")[2] == "QuantizeLinear"
        for value in inputs:
            narrow = value and value.weight and value.weight.stored_as
            if quantizes and narrow in NARROW_INTEGERS:
                continue
            if narrow and not self.node.op.endswith(("DequantizeLinear", "::GatherBlockQuantized")):
                raise UnsupportedError(f"only DequantizeLinear can read {narrow} weights")

    def _operands(self, converter: Converter, inputs: Sequence[Value | None]) -> list[Any]:
        """The inputs in the forms that `converter` takes."""
        operands: list[Any] = [None] * len(inputs)
        computed, folds = {}, converter.folds
        for slot, value in enumerate(inputs):
            if value is None:
                continue
            if slot in converter.known:
                operands[slot] = self.known(value)
                folds = folds and operands[slot].dtype != object
            elif slot in converter.described:
                operands[slot] = (
                    value.form if value.is_tensor else self.translator.expression(value)
                )
            else:
                computed[slot] = value
        # The product of the sizes bounds the result of broadcasting, gathering or joining them.
        counts = [math.inf if x.array is None else x.array.size or 1 for x in computed.values()]
        folds = folds and math.prod(counts) <= SMALL
        for slot, value in computed.items():
            if folds or (slot in converter.literal and value.array is not None):
                operands[slot] = value.array
            else:
                operands[slot] = self.translator.expression(value)
        return operands
