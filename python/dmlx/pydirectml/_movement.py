"""Operators that view, pick or repeat elements."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from dataclasses import dataclass

from .. import _ops as ops
from .._errors import ArgumentError, ShapeError
from .._graph import Expression as Value
from .._ops.building import at_least, integers, operator
from ._enums import InterpolationMode, PaddingMode, TensorDataType, member
from ._expression import Expression, node_of, record, require_one_type
from ._tensors import TensorDesc, counts


def _require_one_for_each_axis(input: Expression, **lists: Sequence[int]) -> None:
    node_of(input)
    for name, values in lists.items():
        if len(values) != len(input._desc.sizes):
            raise ShapeError(f"{name} needs a value for each of the sizes {input._desc.sizes}")


@operator
def reinterpret(
    input: Expression,
    new_type: TensorDataType,
    new_size: Sequence[int],
    new_strides: Sequence[int] | None,
) -> Expression:
    """The bytes of the input's buffer, seen with another type, sizes and strides."""
    node, old = node_of(input), input._desc
    desc = TensorDesc(new_type, old.flags, new_size, new_strides, old._bytes, old._alignment)
    return Expression._of(node, input._index, desc)


@operator
def slice(
    input: Expression,
    input_window_offsets: Sequence[int],
    input_window_sizes: Sequence[int],
    input_window_strides: Sequence[int],
) -> Expression:
    """Every stride-th element of a window. A negative stride starts at the window's far end."""
    starts = counts(input_window_offsets, "an offset")
    sizes = counts(input_window_sizes, "a window size", 1)
    steps = integers(input_window_strides, "a stride")
    _require_one_for_each_axis(
        input, input_window_offsets=starts, input_window_sizes=sizes, input_window_strides=steps
    )
    window = tuple([builtins.slice(a, a + n) for a, n in zip(starts, sizes, strict=True)])
    if any(part.stop > size for part, size in zip(window, input._desc.sizes, strict=True)):
        raise ShapeError(f"a window of {sizes} from {starts} is outside {input._desc.sizes}")
    if 0 in steps:
        raise ArgumentError("a stride is 0")
    picks = tuple([builtins.slice(None, None, step) for step in steps])
    return record(lambda x: x[window][picks], input)


@operator
def padding(
    input: Expression,
    padding_mode: PaddingMode,
    padding_value: float,
    start_padding: Sequence[int],
    end_padding: Sequence[int],
) -> Expression:
    """Extends every axis with `padding_value`, its edge or its reflection."""
    _require_one_for_each_axis(input, start_padding=start_padding, end_padding=end_padding)
    widths = list(zip(start_padding, end_padding, strict=True))
    mode = ("constant", "edge", "reflect")[member(PaddingMode, padding_mode)]
    value = float(padding_value) if input._desc._dtype.kind == "f" else int(padding_value)
    return record(lambda x: ops.pad(x, widths, mode, constant_values=value), input)


@operator
def join(input: Sequence[Expression], axis: int) -> Expression:
    """Concatenates tensors along `axis`."""
    if not input:
        raise ArgumentError("there is nothing to join")
    require_one_type(*input)
    return record(lambda *parts: ops.concatenate(parts, axis), *input)


def _with_rank(shape: tuple[int, ...], rank: int) -> tuple[int, ...]:
    """`shape` with leading 1s added or dropped."""
    extra = max(len(shape) - rank, 0)
    if math.prod(shape[:extra]) != 1:
        raise ShapeError(f"the sizes {shape} do not fit in {rank} dimensions")
    return (1,) * (rank - len(shape)) + shape[extra:]


@operator
def gather(input: Expression, indices: Expression, axis: int, index_dimensions: int) -> Expression:
    """The slices along `axis` at the indices in the last `index_dimensions` axes of `indices`.

    The result keeps the input's rank, by adding or dropping leading 1s.
    """
    rank = at_least(0, index_dimensions, "index_dimensions")
    node_of(indices)

    def gathered(x: Value, places: Value) -> Value:
        y = ops.take(x, places.reshape(_with_rank(places.shape, rank)), axis)
        return y.reshape(_with_rank(y.shape, x.ndim))

    return record(gathered, input, indices)


@dataclass
class Size2D:
    """A width and a height."""

    width: int
    height: int


@operator
def up_sample_2d(
    input: Expression, scale_size: Size2D, interpolation_mode: InterpolationMode
) -> Expression:
    """Enlarges the last two axes by whole factors. LINEAR aligns the centres of the pixels."""
    factors = counts((scale_size.height, scale_size.width), "a scale", 1)
    mode = ("nearest", "bilinear")[member(InterpolationMode, interpolation_mode)]

    def enlarged(x: Value) -> Value:
        if x.ndim not in (4, 5):
            raise ShapeError(f"the input must have 4 or 5 dimensions, not the sizes {x.shape}")
        size = [n * factor for n, factor in zip(x.shape[-2:], factors, strict=True)]
        y = ops.interpolate(ops.flatten(x, 1, -3), size, mode=mode)
        return y.reshape(*x.shape[:-2], *size)

    return record(enlarged, input)
