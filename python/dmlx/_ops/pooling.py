"""Pooling over any number of spatial axes. pooling_layers.py gives it PyTorch's signatures."""

from __future__ import annotations

import math
from collections.abc import Sequence

from .._errors import ArgumentError, ShapeError
from .._graph import Expression
from .._graph.sizes import at_most, is_fixed, same, same_shape, shapes_agree
from . import reductions
from .arithmetic import clip, maximum
from .building import (
    Operand,
    Shape,
    along,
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
from .taps import area_means, covering_taps, whole_ratio
from .updates import scatter
from .views import flatten
from .windows import Window


def _fitted(x: Expression, window: Window, ceil_mode: bool) -> Window:
    window.check(x)
    if not all(at_most(0, pad) for pair in window.pads for pad in pair):
        raise ArgumentError(f"padding cannot be negative, as in {window.pads}")
    return window.rounded_up() if ceil_mode else window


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


def _reads_beyond(window: Window, axis: int, size: int, before: int, after: int) -> bool:
    """Whether a window may have a tap outside the input and this much of its padding."""
    if same_shape(window.pads[axis], (before, after)):
        return False
    if not is_fixed(size, *window.pads[axis]):
        return True
    one = window.axes(slice(axis, axis + 1))
    [covered] = one.input_shape(one.output_shape((size,)))
    return window.pads[axis][0] > before or covered + window.pads[axis][1] > size + after


def average_pool(
    x: Expression, window: Window, ceil_mode: bool = False, count_include_pad: bool = True
) -> Expression:
    """The padding that `ceil_mode` adds is never counted."""
    fitted, wide, factors = _fitted(x, window, ceil_mode), widened(require_float(x)), []
    for axis, (size, pads) in enumerate(zip(x.shape[2:], window.pads, strict=True)):
        before, after = pads if count_include_pad else (0, 0)
        if _reads_beyond(fitted, axis, size, before, after):
            taps = fitted.taps(x, axis)
            counts = reductions.sum((taps >= -before) & (taps < size + after), 0, wide.dtype)
            factors.append(along(window.size[axis] / maximum(counts, 1), axis + 2, x.ndim))
    means = _pool("average_pool2d", wide if factors or window.rank > 2 else x, fitted)
    return cast(math.prod(factors, start=means), x.dtype)


def sum_pool(
    x: Expression, window: Window, ceil_mode: bool = False, divisor: int = 1
) -> Expression:
    means = _pool("average_pool2d", widened(require_float(x)), _fitted(x, window, ceil_mode))
    return cast(means * (math.prod(window.size) / divisor), x.dtype)


def lp_pool(x: Expression, p: float, window: Window, ceil_mode: bool = False) -> Expression:
    if not p > 0:
        raise ArgumentError(f"the order of the norm must be positive, not {p}")
    if p == math.inf:
        return max_pool(abs(x), window, ceil_mode)
    powers = abs(widened(require_float(x))) ** float(p)
    return cast(sum_pool(powers, window, ceil_mode) ** (1 / float(p)), x.dtype)


def _index_of_maximum(x: Expression, taps: Sequence[Expression]) -> Expression:
    """`taps` has, for each spatial axis, the coordinates [element, output] that an output reads."""
    rank, dtype = len(taps), index_type(math.prod(x.shape[2:]))
    places = tensor(0, x._graph, dtype)
    for axis, table in enumerate(taps):
        shape = [1] * (2 * rank)
        shape[rank + axis], shape[axis] = table.shape
        places = places * x.shape[axis + 2] + reshaped(cast(table, dtype).T, shape)
    places = flatten(places, rank)
    best = reductions.argmax(take(flatten(x, 2), places, 2), -1, keepdims=True)
    return cast(take_along_axis(places[None, None], best, -1)[..., 0], INT64)


def max_pool_indices(x: Expression, window: Window, ceil_mode: bool = False) -> Expression:
    """Where each window's first maximum lies in its channel's flattened plane."""
    fitted, inside = _fitted(x, window, ceil_mode), []
    for axis, (size, step) in enumerate(zip(x.shape[2:], window.dilations, strict=True)):
        # A tap in the padding repeats the nearest one inside, so that padding never wins a tie.
        table = fitted.taps(x, axis)
        phase = table[0] % step
        inside.append(clip(clip(table, phase, size - 1 - (size - 1 - phase) % step), 0, size - 1))
    return _index_of_maximum(x, inside)


def max_unpool(x: Expression, indices: Operand, spatial: Shape) -> Expression:
    """Zeros of [N, C, *spatial], with `x` at the `indices` of each channel's flattened plane."""
    indices = tensor(indices, x._graph)
    if not shapes_agree(indices.shape, x.shape):
        raise ShapeError(f"the values {x.shape} and the indices {indices.shape} differ in shape")
    planes = zeros_like(x, shape=(*x.shape[:2], math.prod(spatial)))
    return reshaped(scatter(planes, 2, flatten(indices, 2), flatten(x, 2)), x.shape[:2] + spatial)


def _even_window(x: Expression, output: Shape) -> Window | None:
    """The window of an adaptive pooling whose windows all have one size."""
    require_rank(x, 3)
    if not all(at_most(1, size) for size in x.shape[2:]):
        raise ShapeError(f"cannot pool the empty spatial axes of {x.shape}")
    sizes = [whole_ratio(size, count) for size, count in zip(x.shape[2:], output, strict=True)]
    if not all(sizes):
        return None
    return Window(sizes, sizes, (1,) * len(sizes), ((0, 0),) * len(sizes))


def adaptive_average_pool(x: Expression, output: Shape) -> Expression:
    window = _even_window(require_float(x), output)
    if all(same(count, 1) for count in output):
        return reductions.mean(x, range(2, x.ndim), keepdims=True)
    return area_means(x, output) if window is None else average_pool(x, window)


def adaptive_max_pool(x: Expression, output: Shape) -> Expression:
    window = _even_window(x, output)
    if all(same(count, 1) for count in output):
        return reductions.max(x, range(2, x.ndim), keepdims=True)
    if window is not None:
        return max_pool(x, window)
    for axis, count in enumerate(output, 2):
        x = reductions.max(take(x, covering_taps(x, axis, count), axis), axis)
    return x


def adaptive_max_pool_indices(x: Expression, output: Shape) -> Expression:
    return _index_of_maximum(x, [covering_taps(x, *each) for each in enumerate(output, 2)])
