"""Sequences and optionals. They exist only while importing, and leave no trace in the graph."""

import numpy as np

from ..._errors import ArgumentError, DTypeError
from ..._ops.building import axis_index
from .._ir import Body
from .._limits import MAX_ITERATIONS, check_limit
from .._registry import converts
from .._translate import Call, Value
from .common import at, ints
from .shapes import split_sizes


def _items(sequence: Value) -> tuple[Value, ...]:
    if sequence.items is None:
        raise DTypeError("expected a sequence")
    return sequence.items


def _position(call: Call, position: Value | None, length: int, last: int) -> int:
    index = last if position is None else int(call.known(position).item())
    if not -length <= index <= last:
        raise ArgumentError(f"position {index} is outside a sequence of {length} tensors")
    return index + length if index < 0 else index


@converts("SequenceEmpty", "SequenceConstruct", raw=True)
def _construct(call: Call, *items: Value, dtype: int = 0) -> Value:
    return Value(items=items)


@converts("SequenceLength", raw=True)
def _length(call: Call, sequence: Value) -> Value:
    return Value(np.array(len(_items(sequence)), np.int64))


@converts("SequenceAt", raw=True)
def _at(call: Call, sequence: Value, position: Value) -> Value:
    items = _items(sequence)
    return items[_position(call, position, len(items), len(items) - 1)]


@converts("SequenceInsert", raw=True)
def _insert(call: Call, sequence: Value, item: Value, position: Value | None = None) -> Value:
    items = _items(sequence)
    index = _position(call, position, len(items), len(items))
    return Value(items=(*items[:index], item, *items[index:]))


@converts("SequenceErase", raw=True)
def _erase(call: Call, sequence: Value, position: Value | None = None) -> Value:
    items = _items(sequence)
    index = _position(call, position, len(items), len(items) - 1)
    return Value(items=items[:index] + items[index + 1 :])


@converts("SplitToSequence", raw=True)
def _split(call: Call, x: Value, split: Value | None = None, *, axis: int, keepdims: int) -> Value:
    tensor = call.translator.expression(x) if x.array is None else x.array
    axis = axis_index(axis, tensor.ndim)
    sizes = np.array(1) if split is None else call.known(split)
    length = int(tensor.shape[axis]) if sizes.ndim == 0 else 0  # a sequence's length cannot vary
    check_limit(length and length / max(sizes.item(), 1), MAX_ITERATIONS, "slices")
    if split is None and not keepdims:
        parts = tuple(at(tensor, axis, i) for i in range(length))
    elif sizes.ndim == 0:
        step = sizes.item()
        parts = tuple(at(tensor, axis, slice(i, i + step)) for i in range(0, length, step))
    else:
        parts = split_sizes(tensor, axis, ints(sizes))
    return Value(items=tuple(Value.of(part) for part in parts))


@converts("ConcatFromSequence", raw=True)
def _concat(call: Call, sequence: Value, *, axis: int, new_axis: int) -> Value:
    items = _items(sequence)
    if new_axis:
        items = tuple(call.apply("Unsqueeze", item, axes=[axis])[0] for item in items)
    return call.apply("Concat", *items, axis=axis)[0]


@converts("SequenceMap", raw=True)
def _map(call: Call, sequence: Value, *others: Value, body: Body) -> tuple[Value, ...]:
    count = len(_items(sequence))
    columns = [(x,) * count if x.items is None else x.items for x in (sequence, *others)]
    rows = [call.run(body, items, count) for items in zip(*columns, strict=True)]
    return tuple(Value(items=tuple(row[i] for row in rows)) for i in range(len(body.outputs)))


@converts("Optional", raw=True)
def _optional(call: Call, x: Value | None = None, *, type: None = None) -> Value:
    return x or Value()


def _has_element(x: Value | None) -> bool:
    return x is not None and (x.is_tensor or x.items is not None)


@converts("OptionalHasElement", raw=True)
def _optional_has_element(call: Call, x: Value | None = None) -> Value:
    return Value(np.array(_has_element(x)))


@converts("OptionalGetElement", raw=True)
def _optional_get_element(call: Call, x: Value) -> Value:
    if not _has_element(x):
        raise ArgumentError("the optional is empty")
    return x
