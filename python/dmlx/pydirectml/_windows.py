"""Convolution and pooling over the axes after N and C."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import _ops as ops
from .._errors import ShapeError
from .._graph import Expression as Value
from .._ops.building import operator, require_shape
from .._ops.convolution import convolve, convolve_transposed
from .._ops.pooling import average_pool, max_pool, max_pool_indices
from .._ops.windows import Window
from ._activations import NO_ACTIVATION, FusedActivation
from ._enums import ConvolutionDirection, ConvolutionMode, member
from ._expression import Expression, node_of, record, require_one_type
from ._tensors import counts


def _spatial(input: Expression) -> tuple[int, ...]:
    node_of(input)
    if len(input._desc.sizes) < 3:
        raise ShapeError(f"the sizes {input._desc.sizes} are not N, C and spatial axes")
    return input._desc._shape[2:]


def _per_axis(values: Sequence[int], rank: int, name: str, default: int) -> tuple[int, ...]:
    """The default is also the least value that makes sense."""
    if len(values) not in (0, rank):
        raise ShapeError(f"{name} needs {rank} values, not {list(values)}")
    return counts(values, name, default) or (default,) * rank


def _window(
    input: Expression,
    size: Sequence[int],
    strides: Sequence[int],
    dilations: Sequence[int],
    start_padding: Sequence[int],
    end_padding: Sequence[int],
) -> Window:
    rank = len(_spatial(input))
    if len(size) != rank:
        raise ShapeError(f"a window of {list(size)} does not fit the sizes {input._desc.sizes}")
    before = _per_axis(start_padding, rank, "start_padding", 0)
    after = _per_axis(end_padding, rank, "end_padding", 0)
    return Window(
        counts(size, "a window size", 1),
        _per_axis(strides, rank, "strides", 1),
        _per_axis(dilations, rank, "dilations", 1),
        list(zip(before, after, strict=True)),
    )


def _ending_at(
    window: Window, spatial: Sequence[int], output: Sequence[int], transposed: bool
) -> Window:
    """With the end padding that gives the spatial sizes `output`."""
    pads = []
    for axis, (size, wanted) in enumerate(zip(spatial, output, strict=True)):
        # A transposed convolution is the forward one with input and output exchanged.
        windows, image = (size, wanted) if transposed else (wanted, size)
        before = window.pads[axis][0]
        covered = (windows - 1) * window.strides[axis] + window.extent(axis)
        pads.append((before, covered - before - image))
    return window._replace(pads=pads)


@operator
def convolution(
    input: Expression,
    filter: Expression,
    bias: Expression | None = None,
    mode: ConvolutionMode = ConvolutionMode.CROSS_CORRELATION,
    direction: ConvolutionDirection = ConvolutionDirection.FORWARD,
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    start_padding: Sequence[int] = (),
    end_padding: Sequence[int] = (),
    output_padding: Sequence[int] = (),
    group_count: int = 1,
    fused_activation: FusedActivation = NO_ACTIVATION,
    output_sizes: Sequence[int] = (),
) -> Expression:
    """Convolves [N, C, ...] with a filter [O, C / groups, ...] and adds a bias [1, O, 1, ...].

    BACKWARD is the transposed convolution, with a filter [C, O / groups, ...]. `output_padding`
    lengthens its result as in PyTorch, and appends zeros to a FORWARD one. `output_sizes` takes
    the place of `end_padding`.
    """
    require_one_type(input, filter, bias)
    flipped = member(ConvolutionMode, mode) is ConvolutionMode.CONVOLUTION
    transposed = member(ConvolutionDirection, direction) is ConvolutionDirection.BACKWARD
    window = _window(input, _spatial(filter), strides, dilations, start_padding, end_padding)
    extra = _per_axis(output_padding, window.rank, "output_padding", 0)
    zeros = (0,) * window.rank if transposed else extra
    declared = _per_axis(output_sizes, window.rank + 2, "output_sizes", 1)
    is_declared = len(output_sizes) > 0
    if is_declared:
        computed = [size - more for size, more in zip(declared[2:], zeros, strict=True)]
        window = _ending_at(window, _spatial(input), computed, transposed)
    elif transposed:
        pads = [(a, b - more) for (a, b), more in zip(window.pads, extra, strict=True)]
        window = window._replace(pads=pads)

    def convolved(x: Value, w: Value, b: Value | None) -> Value:
        w = ops.flip(w, range(2, w.ndim)) if flipped else w
        y = (convolve_transposed if transposed else convolve)(x, w, None, window, group_count)
        if b is not None:
            y = y + require_shape(b, (1, y.shape[1], *[1] * window.rank), "bias")
        y = ops.pad(fused_activation._apply(y), [(0, more) for more in (0, 0, *zeros)])
        return require_shape(y, declared, "the output") if is_declared else y

    return record(convolved, input, filter, bias)


@operator
def average_pooling(
    input: Expression,
    strides: Sequence[int],
    window_sizes: Sequence[int],
    start_padding: Sequence[int],
    end_padding: Sequence[int],
    include_padding: bool,
) -> Expression:
    """The mean of each window. With `include_padding`, the padding counts in the divisor."""
    window = _window(input, window_sizes, strides, (), start_padding, end_padding)
    return record(lambda x: average_pool(x, window, count_include_pad=bool(include_padding)), input)


@dataclass
class MaxPoolingOutputs:
    """The results of `max_pooling`."""

    values: Expression
    indices: Expression


@operator
def max_pooling(
    input: Expression,
    window_sizes: Sequence[int],
    strides: Sequence[int] = (),
    start_padding: Sequence[int] = (),
    end_padding: Sequence[int] = (),
    dilations: Sequence[int] = (),
    output_indices: bool = False,
) -> MaxPoolingOutputs:
    """The maximum of each window and, if asked, its UINT32 place in the whole flattened input."""
    window = _window(input, window_sizes, strides, dilations, start_padding, end_padding)
    spatial = _spatial(input)
    # A window larger than the padded input still gives one value.
    pads = [
        (before, max(after, window.extent(axis) - before - spatial[axis]))
        for axis, (before, after) in enumerate(window.pads)
    ]
    window = window._replace(pads=pads)

    def places(x: Value) -> Value:
        planes = np.arange(0, x.size, math.prod(spatial), dtype=np.uint32)
        starts = planes.reshape(*x.shape[:2], *[1] * window.rank)
        return max_pool_indices(x, window).astype(np.uint32) + starts

    return MaxPoolingOutputs(
        record(lambda x: max_pool(x, window), input),
        record(places, input) if output_indices else Expression(),
    )
