"""From a file or protobuf to the plain data of `_ir`, refusing what can never run."""

import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
from onnx import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    TensorProto,
    ValueInfoProto,
)

from .._errors import ArgumentError, Error, UnsupportedError
from ._converters.common import one_of
from ._draws import RANDOM_OPERATORS
from ._ir import Body, Function, Metadata, Node, Source, ValueInfo, Weight
from ._limits import MAX_NESTING, MAX_NODES, LimitError, check_limit
from ._order import running_order
from ._registry import CONVERTERS
from ._schemas import definition, plain_value, qualified_name, refuse_if_left_out
from ._tensors import Storage
from ._types import DTYPES, dtype_of
from ._wire import MalformedError, parse_without_weights


class OnnxProgram(Protocol):
    """What `torch.onnx.export` returns."""

    @property
    def model_proto(self) -> ModelProto: ...


ModelLike: TypeAlias = (
    str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto | OnnxProgram
)

_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


def read_model(model: ModelLike) -> Source:
    """Reads and checks a model. Nothing in the result refers to `model`."""
    if isinstance(model, ModelProto):
        return _read(Storage(), model)
    if isinstance(model, bytes | bytearray | memoryview):
        return _read(Storage(io.BytesIO(model)))
    if isinstance(proto := getattr(model, "model_proto", None), ModelProto):
        return _read(Storage(), proto)
    if not isinstance(model, str | os.PathLike):
        kind = type(model).__name__
        raise ArgumentError(
            f"from_onnx takes a path, bytes, a ModelProto or an ONNXProgram, not {kind}"
        )
    with open(model, "rb") as file:
        return _read(Storage(file, Path(model).absolute()))


def read_standard_body(function: FunctionProto, opsets: dict[str, int]) -> Body:
    """Reads one of the bodies that ONNX gives its own operators, for a model of these `opsets`."""
    # A body lists its operator's optional outputs even where it does not compute them.
    computed = {name for node in function.node for name in node.output}
    function.output[:] = [name if name in computed else "" for name in function.output]
    return _Reader((), Storage(), opsets).function(function).body


def constant_weight(attributes: Mapping[str, Any]) -> Weight:
    """The value of a Constant node, whichever attribute holds it."""
    if len(attributes) != 1:
        raise ArgumentError(f"a Constant needs exactly one attribute, not {sorted(attributes)}")
    [(name, value)] = attributes.items()
    if isinstance(value, Weight):
        return value
    if name.startswith("value_string"):
        dtype_of(TensorProto.STRING)
    return Weight(np.array(value, np.int64 if name.startswith("value_int") else np.float32))


def refusal(reasons: Iterable[tuple[str, str]]) -> UnsupportedError:
    """One error for all the (subject, reason) pairs. A subject is a kind and then a name."""
    groups: dict[tuple[str, str], list[str]] = {}
    for subject, reason in reasons:
        kind, _, name = subject.partition(" ")
        groups.setdefault((kind, reason), []).append(name)
    lines = []
    for (kind, reason), names in groups.items():
        which = f"({len(names)} in all, the first {names[0]})" if len(names) > 1 else names[0]
        lines.append(f"  {kind} {which}: {reason}")
    return UnsupportedError("\n".join(["dmlx cannot run these parts of the model:", *lines]))


def _read(storage: Storage, model: ModelProto | None = None) -> Source:
    subject = "the model given" if storage.path is None else repr(str(storage.path))
    places: dict[str, range] = {}
    try:
        if storage.file is not None:
            if storage.file.read(8)[4:] == b"ORTM":
                raise UnsupportedError(f"{subject} is in ONNX Runtime's own format: load the .onnx")
            storage.file.seek(0)
            model, places = parse_without_weights(storage.file)
        if model is None or not (model.graph.output and model.opset_import):
            raise MalformedError("it has no outputs or no opset")
        return _Reader(model.functions, storage, _opsets(model.opset_import)).source(model, places)
    except Error:
        raise
    except MalformedError as error:
        raise ArgumentError(f"{subject} is not an ONNX model, or is truncated: {error}") from None
    except (TypeError, ValueError) as error:  # such as from a name that is not UTF-8
        raise ArgumentError(f"{subject} is damaged: {error}") from error


def _opsets(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {"" if entry.domain == "ai.onnx" else entry.domain: entry.version for entry in imports}


def _value_info(value: ValueInfoProto) -> ValueInfo:
    tensor = value.type.tensor_type
    shape = tuple(
        axis.dim_value
        if axis.HasField("dim_value") and axis.dim_value >= 0
        else axis.dim_param or None
        for axis in tensor.shape.dim
    )
    return ValueInfo(DTYPES.get(tensor.elem_type), shape if tensor.HasField("shape") else None)


def _check_port(value: ValueInfoProto, *, is_input: bool) -> None:
    kind = value.type.WhichOneof("value")
    if kind not in ("tensor_type", None):
        raise UnsupportedError(f"dmlx passes only tensors, and this is a {kind}")
    if is_input or value.type.tensor_type.elem_type:
        dtype_of(value.type.tensor_type.elem_type)


class _Reader:
    def __init__(
        self, functions: Iterable[FunctionProto], storage: Storage, opsets: dict[str, int]
    ) -> None:
        self._protos = {qualified_name(f.domain, f.name, f.overload): f for f in functions}
        self._storage = storage
        self._functions: dict[str, Function] = {}
        self._sizes: dict[str, int] = {}  # the nodes of each function once its calls are inlined
        self._refusals: list[tuple[str, str]] = []
        self._opsets = opsets
        self._is_random = False

    def source(self, model: ModelProto, places: Mapping[str, range]) -> Source:
        graph = model.graph
        body = self._graph(graph, places)
        if body.captures:
            raise ArgumentError(f"the model reads {min(body.captures)!r}, which nothing defines")
        inputs = [value for value in graph.input if value.name in body.inputs]
        for role, values in (("input", inputs), ("output", graph.output)):
            for value in values:
                try:
                    _check_port(value, is_input=role == "input")
                except UnsupportedError as error:
                    self._refusals.append((f"{role} {value.name!r}", str(error)))
        check_limit(self._survey(body, 0), MAX_NODES, "nodes, once functions are inlined,")
        if self._refusals:
            raise refusal(self._refusals)
        return Source(
            {value.name: _value_info(value) for value in inputs},
            dict(zip(body.outputs, body.output_infos, strict=True)),
            body,
            self._functions,
            self._opsets,
            Metadata(
                model.producer_name,
                graph.name,
                graph.doc_string,
                model.domain,
                model.doc_string,
                model.model_version,
                {entry.key: entry.value for entry in model.metadata_props},
            ),
            # Before IR version 4, every weight had to be listed among the inputs.
            {
                value.name: _value_info(value)
                for value in graph.input
                if value.name not in body.inputs and model.ir_version >= 4
            },
            self._is_random,
        )

    def function(self, function: FunctionProto) -> Function:
        outer, self._opsets = self._opsets, self._opsets | _opsets(function.opset_import)
        body = self._body(function.node, function.input, function.output, {})
        defaults = {item.name: self._attribute(item) for item in function.attribute_proto}
        self._opsets = outer
        if body.captures:
            name = min(body.captures)
            raise ArgumentError(f"function {function.name!r} reads {name!r}, which nothing defines")
        return Function(body, defaults)

    def _survey(self, body: Body, depth: int) -> int:
        """Reads the functions that `body` calls, notes its refusals and counts its nodes."""
        check_limit(depth, MAX_NESTING, "levels of functions and subgraphs")
        size = len(body.nodes)
        for node in body.nodes:
            self._is_random |= node.op.startswith(RANDOM_OPERATORS)
            if node.refusal:
                self._refusals.append((str(node), node.refusal))
            size += sum(self._survey(subgraph, depth + 1) for subgraph in node.subgraphs())
            if node.op in self._protos and node.op not in self._sizes:
                if node.op not in self._functions:
                    self._functions[node.op] = self.function(self._protos[node.op])
                self._sizes[node.op] = self._survey(self._functions[node.op].body, depth + 1)
            size += self._sizes.get(node.op, 0)
        return size

    def _graph(self, graph: GraphProto, places: Mapping[str, range]) -> Body:
        stored: dict[str, Any] = {t.name: (t, places.get(t.name)) for t in graph.initializer}
        stored |= {t.values.name: (t, None) for t in graph.sparse_initializer}
        inputs = [value.name for value in graph.input if value.name not in stored]
        body = self._body(graph.node, inputs, [value.name for value in graph.output], stored)
        body.output_infos = tuple(map(_value_info, graph.output))
        return body

    def _body(
        self,
        protos: Iterable[NodeProto],
        inputs: Sequence[str],
        outputs: Sequence[str],
        stored: Mapping[str, Any],
    ) -> Body:
        nodes = running_order([self._node(proto) for proto in protos], outputs)
        used = {name for node in nodes for name in node.reads()}.union(filter(None, outputs))
        defined = {name for node in nodes for name in node.outputs}.union(inputs, stored)
        weights = {}
        with self._storage.reading({k: v for k, v in stored.items() if k in used}) as readers:
            for name, read in readers.items():
                try:
                    weights[name] = read()
                except UnsupportedError as error:
                    self._refusals.append((f"initializer {name!r}", str(error)))
        remaining = []
        for node in nodes:
            node.outputs = tuple(name if name in used else "" for name in node.outputs)
            if node.op == "Constant" and not (node.references or node.refusal):
                weights[node.outputs[0]] = node.attributes["value"]
            else:
                remaining.append(node)
        return Body(tuple(inputs), tuple(outputs), weights, remaining, frozenset(used - defined))

    def _node(self, proto: NodeProto) -> Node:
        node = Node(
            op=qualified_name(proto.domain, proto.op_type, proto.overload),
            name=proto.name or next(filter(None, proto.output), ""),
            opset=self._opsets.get("" if proto.domain == "ai.onnx" else proto.domain, 0),
            inputs=tuple(proto.input),
            outputs=tuple(proto.output),
            attributes={},
            references={},
        )
        try:
            for item in proto.attribute:
                if item.ref_attr_name:
                    node.references[item.name] = item.ref_attr_name
                elif not item.name.startswith("__"):  # tools' private notes
                    node.attributes[item.name] = self._attribute(item)
            if node.op not in self._protos:
                _complete_standard_node(node, proto)
        except LimitError:
            raise
        except UnsupportedError as error:
            node.refusal = str(error)
        return node

    def _attribute(self, attribute: AttributeProto) -> Any:
        match attribute.type:
            case AttributeProto.TENSOR:
                return self._storage.read(attribute.t)
            case AttributeProto.SPARSE_TENSOR:
                return self._storage.read(attribute.sparse_tensor)
            case AttributeProto.GRAPH:
                return self._graph(attribute.g, {})
            case AttributeProto.TYPE_PROTO:
                return None  # values carry their own types here
        return plain_value(attribute)


def _complete_standard_node(node: Node, proto: NodeProto) -> None:
    """Checks `node` against its operator's definition, and fills in the default attributes."""
    refuse_if_left_out(node.op)
    standard = definition(node.op, node.opset)
    if node.op not in CONVERTERS and not standard.has_body:
        raise UnsupportedError("this operator is not implemented")
    if unknown := node.attributes.keys() - standard.attributes:
        if standard.schema is None:
            raise UnsupportedError(f"its attribute {min(unknown)!r} is not implemented")
        raise UnsupportedError(f"opset {node.opset} gives it no attribute {min(unknown)!r}")
    if missing := standard.required - node.attributes.keys() - node.references.keys():
        raise UnsupportedError(f"it lacks the attribute {min(missing)!r}")
    for name in standard.choices.keys() & node.attributes.keys():
        one_of(name, node.attributes[name], standard.choices[name])
    while len(node.inputs) > standard.most_inputs:
        if node.inputs[-1]:
            raise UnsupportedError(f"its input {len(node.inputs) - 1} is not implemented")
        node.inputs = node.inputs[:-1]
    for name in _TYPE_ATTRIBUTES:
        if code := node.attributes.get(name):
            dtype_of(code)
    if node.op == "Constant" and not node.references:
        node.attributes = {"value": constant_weight(node.attributes)}
    node.attributes = standard.defaults | node.attributes
    if standard.has_body:
        node.serialized = proto.SerializeToString()
