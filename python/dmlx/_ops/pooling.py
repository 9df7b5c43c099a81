"""Pooling over any number of spatial axes. pooling_layers.py gives it PyTorch's signatures."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from .._errors import ArgumentError, ShapeError
from .._expression import Expression
from . import reductions
from .building import (
    Operand,
    Shape,
    apply,
    cast,
    require_float,
    require_rank,
    reshaped,
    tensor,
    widened,
)
from .dtypes import INT64, index_type
from .indexing import take, take_along_axis
from .movement import zeros_like
from .resampling import area_means, covering_taps
from .updates import scatter
from .views import flatten
from .windows import Window

# For each spatial axis, the coordinates [output, element] that each output reads.
Taps = Sequence[NDArray[np.int64]]


def _fitted(x: Expression, window: Window, ceil_mode: bool) -> Window:
    window.check(x)
    if min(min(pair) for pair in window.pads) < 0:
        raise ArgumentError(f"padding cannot be negative, as in {window.pads}")
    return window.rounded_up(x.shape[2:]) if ceil_mode else window


def _pool(op: str, x: Expression, window: Window) -> Expression:
    """Maxima and means are separable, so the axes are pooled two at a time."""
    shape = (*x.shape[:2], *window.output_shape(x.shape[2:]))
    if window.rank == 2:
        return apply(op, x, window=window.size, **window.attributes())
    if window.rank == 1:
        return reshaped(_pool(op, x[:, :, None], window.planar()), shape)
    planes = _pool(op, flatten(x, 1, 2), window.axes(slice(1, None)))
    columns = reshaped(planes, (*x.shape[:3], math.prod(shape[3:])))
    down_columns = window.axes(slice(1)).planar().axes(slice(None, None, -1))
    return reshaped(_pool(op, columns, down_columns), shape)


def max_pool(x: Expression, window: Window, ceil_mode: bool = False) -> Expression:
    return _pool("max_pool2d", x, _fitted(x, window, ceil_mode))


def average_pool(
    x: Expression, window: Window, ceil_mode: bool = False, count_include_pad: bool = True
) -> Expression:
    """The padding that `ceil_mode` adds is never counted."""
    fitted, spatial = _fitted(x, window, ceil_mode), x.shape[2:]
    means = _pool("average_pool2d", require_float(x), fitted)
    for axis, (size, pads) in enumerate(zip(spatial, window.pads, strict=True)):
        before, after = pads if count_include_pad else (0, 0)
        if (before, after) != tuple(fitted.pads[axis]):
            [taps] = fitted.axes(slice(axis, axis + 1)).taps((size,))
            counts = ((taps >= -before) & (taps < size + after)).sum(axis=1).clip(min=1)
            factors = (window.size[axis] / counts).reshape(-1, *[1] * (window.rank - 1 - axis))
            means = means * factors.astype(x.dtype)
    return means


def sum_pool(x: Expression, window: Window, ceil_mode: bool = False) -> Expression:
    means = _pool("average_pool2d", require_float(x), _fitted(x, window, ceil_mode))
    return means * math.prod(window.size)


def lp_pool(x: Expression, p: float, window: Window, ceil_mode: bool = False) -> Expression:
    if not p > 0:
        raise ArgumentError(f"the order of the norm must be positive, not {p}")
    if p == math.inf:
        return max_pool(abs(x), window, ceil_mode)
    powers = abs(widened(require_float(x))) ** float(p)
    return cast(sum_pool(powers, window, ceil_mode) ** (1 / float(p)), x.dtype)


def _index_of_maximum(x: Expression, taps: Taps) -> Expression:
    rank, dtype = len(taps), index_type(math.prod(x.shape[2:]))
    places = tensor(0, x._graph, dtype)
    for axis, table in enumerate(taps):
        shape = [1] * (2 * rank)
        shape[axis], shape[rank + axis] = table.shape
        places = places * x.shape[axis + 2] + table.reshape(shape).astype(dtype)
    places = flatten(places, rank)
    best = reductions.argmax(take(flatten(x, 2), places, 2), -1, keepdims=True)
    return cast(take_along_axis(places[None, None], best, -1)[..., 0], INT64)


def max_pool_indices(x: Expression, window: Window, ceil_mode: bool = False) -> Expression:
    """Where each window's first maximum lies in its channel's flattened plane."""
    spatial, inside = x.shape[2:], []
    tables = _fitted(x, window, ceil_mode).taps(spatial)
    for table, size, step in zip(tables, spatial, window.dilations, strict=True):
        # A tap in the padding repeats the nearest one inside, so that padding never wins a tie.
        phase = table[:, :1] % step
        inside.append(table.clip(phase, size - 1 - (size - 1 - phase) % step).clip(0, size - 1))
    return _index_of_maximum(x, inside)


def max_unpool(x: Expression, indices: Operand, spatial: Shape) -> Expression:
    """Zeros of [N, C, *spatial], with `x` at the `indices` of each channel's flattened plane."""
    indices = tensor(indices, x._graph)
    if indices.shape != x.shape:
        raise ShapeError(f"the values {x.shape} and the indices {indices.shape} differ in shape")
    planes = zeros_like(x, shape=(*x.shape[:2], math.prod(spatial)))
    return reshaped(scatter(planes, 2, flatten(indices, 2), flatten(x, 2)), x.shape[:2] + spatial)


def _even_window(x: Expression, output: Shape) -> Window | None:
    """The window of an adaptive pooling whose windows all have one size."""
    require_rank(x, 3)
    if 0 in x.shape[2:]:
        raise ShapeError(f"cannot pool the empty spatial axes of {x.shape}")
    if any(size % count for size, count in zip(x.shape[2:], output, strict=True)):
        return None
    sizes = [size // count for size, count in zip(x.shape[2:], output, strict=True)]
    return Window(sizes, sizes, (1,) * len(sizes), ((0, 0),) * len(sizes))


def adaptive_average_pool(x: Expression, output: Shape) -> Expression:
    window = _even_window(require_float(x), output)
    if max(output) == 1:
        return reductions.mean(x, range(2, x.ndim), keepdims=True)
    return area_means(x, output) if window is None else average_pool(x, window)


def adaptive_max_pool(x: Expression, output: Shape) -> Expression:
    window = _even_window(x, output)
    if max(output) == 1:
        return reductions.max(x, range(2, x.ndim), keepdims=True)
    if window is not None:
        return max_pool(x, window)
    for axis, count in enumerate(output, 2):
        x = reductions.max(take(x, covering_taps(x.shape[axis], count)[0], axis), axis + 1)
    return x


def adaptive_max_pool_indices(x: Expression, output: Shape) -> Expression:
    sizes = zip(x.shape[2:], output, strict=True)
    return _index_of_maximum(x, [covering_taps(size, count)[0] for size, count in sizes])
