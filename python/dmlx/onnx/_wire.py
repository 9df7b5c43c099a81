"""Parsing a model file without its weights, which protobuf would hold twice over in memory."""

import io

from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx import GraphProto, ModelProto, TensorProto

# Protobuf's wire types.
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}


class MalformedError(Exception):
    """The bytes are not a whole ONNX model."""


def parse_without_weights(file: io.BufferedIOBase) -> tuple[ModelProto, dict[str, range]]:
    """The model less its initializers' raw data, and where in `file` that lies, by name."""
    whole = range(file.seek(0, io.SEEK_END))
    rest, graphs = _take_field(file, whole, ModelProto.GRAPH_FIELD_NUMBER)
    model, places = ModelProto(), {}
    _merge(model, rest)
    for graph in graphs:
        rest, tensors = _take_field(file, graph, GraphProto.INITIALIZER_FIELD_NUMBER)
        _merge(model.graph, rest)
        for tensor in tensors:
            rest, raw_data = _take_field(file, tensor, TensorProto.RAW_DATA_FIELD_NUMBER)
            _merge(model.graph.initializer.add(), rest)
            if raw_data:
                places[model.graph.initializer[-1].name] = raw_data[-1]
    return model, places


def read_span(file: io.BufferedIOBase, span: range) -> bytes:
    """The bytes at these offsets."""
    file.seek(span.start)
    return file.read(len(span))


def _merge(message: ModelProto | GraphProto | TensorProto, data: bytes) -> None:
    try:
        message.MergeFromString(data)
    except DecodeError as error:
        raise MalformedError(error) from None


def _take_field(file: io.BufferedIOBase, message: range, number: int) -> tuple[bytes, list[range]]:
    """A message without its length-delimited field `number`, and where that field's values lie."""
    kept, taken = [], []
    start = position = file.seek(message.start)
    while position < message.stop:
        field, wire_type = divmod(_read_varint(file), 8)
        if field == 0 or wire_type not in (_VARINT, _DELIMITED, *_FIXED_SIZES):
            raise MalformedError("not a protobuf field")
        size = _FIXED_SIZES.get(wire_type) or _read_varint(file)
        value = range(file.tell(), file.tell() + (0 if wire_type == _VARINT else size))
        if value.stop > message.stop:
            raise MalformedError("a field runs past the end of its message")
        if (field, wire_type) == (number, _DELIMITED):
            kept.append(range(start, position))
            taken.append(value)
            start = value.stop
        position = file.seek(value.stop)
    kept.append(range(start, message.stop))
    return b"".join(read_span(file, span) for span in kept), taken


def _read_varint(file: io.BufferedIOBase) -> int:
    value = 0
    for shift in range(0, 64, 7):
        if not (byte := file.read(1)):
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise MalformedError("an unfinished number")
