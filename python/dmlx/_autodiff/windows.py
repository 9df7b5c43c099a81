"""Rules of convolution and pooling."""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from .. import _ops as ops
from .._graph import Expression
from .._graph.sizes import same
from .._ops.building import apply, broadcasted, permuted, reshaped, sliced
from .._ops.convolution import convolve_transposed
from .._ops.movement import pad_or_crop
from .._ops.pooling import max_pool_indices
from .._ops.windows import Window
from .movement import padded, spaced
from .reverse import zeros
from .rules import Gradients, Step, rule

# A larger window of max-pooling sends its gradients by index, so that the graph stays small.
_MOST_COMPARED_TAPS = 25


def _window(step: Step) -> Window:
    attributes = step.attributes
    size = attributes.get("window") or [int(n) for n in step.operands[1].shape[2:]]
    pads = list(zip(attributes["pad_before"], attributes["pad_after"], strict=True))
    return Window(size, attributes["steps"], attributes["dilations"], pads)


def _with_padding(x: Expression, window: Window, value: float) -> Expression:
    before, after = zip(*window.pads, strict=True)
    return padded(x, (0, 0, *before), (0, 0, *after), value)


def _tap(x: Expression, window: Window, tap: tuple[int, ...], output: Expression) -> Expression:
    """What one element of the window meets in the padded `x`, for each output."""
    for axis, place in enumerate(tap):
        start, count = place * window.dilations[axis], output.shape[axis + 2]
        x = sliced(x, axis + 2, start, count, window.strides[axis])
    return x


def _fitted(covered: Expression, x: Expression, window: Window) -> Expression:
    """From a gradient that starts where the padded `x` does to one of the shape of `x`."""
    pairs = [
        (-before, size + before - count)
        for (before, _), size, count in zip(
            window.pads, x.shape[2:], covered.shape[2:], strict=True
        )
    ]
    return pad_or_crop(covered, pairs)


def _by_input(
    x: Expression, w: Expression, g: Expression, window: Window, groups: int
) -> Expression:
    spans = zip(window.pads, window.input_shape(g.shape[2:]), x.shape[2:], strict=True)
    pads = [(before, after + reached - size) for (before, after), reached, size in spans]
    return convolve_transposed(g, w, None, window._replace(pads=pads), groups)


def _by_weight(x: Expression, g: Expression, window: Window, groups: int) -> Expression:
    is_depthwise = same(x.shape[1], groups) and same(g.shape[1], groups)
    if is_depthwise and math.prod(window.size) <= _MOST_COMPARED_TAPS:
        x = _with_padding(x, window, 0)
        sums = [ops.sum(g * _tap(x, window, t, g), (0, 2, 3)) for t in np.ndindex(*window.size)]
        return ops.stack(sums, -1)
    return apply("conv2d_weights", x, g, window=window.size, groups=groups, **window.attributes())


@rule("conv2d")
def _convolution(step: Step, g: Expression) -> Gradients:
    (x, w), window, groups = step.operands, _window(step), step.attributes.get("groups", 1)
    if any(same(size, 0) for size in x.shape + w.shape):
        return None, None
    return (
        _by_input(x, w, g, window, groups) if step.wanted[0] else None,
        _by_weight(x, g, window, groups) if step.wanted[1] else None,
    )


@rule("conv2d_weights")
def _convolution_weights(step: Step, w: Expression) -> Gradients:
    """Its result times `w` sums to what `g` times `conv2d(x, w)` does."""
    (x, g), window, groups = step.operands, _window(step), step.attributes.get("groups", 1)
    return (
        _by_input(x, w, g, window, groups) if step.wanted[0] else None,
        apply("conv2d", x, w, groups=groups, **window.attributes()) if step.wanted[1] else None,
    )


@rule("average_pool2d")
def _average_pool(step: Step, g: Expression) -> Gradients:
    [x], window = step.operands, _window(step)
    (batch, channels, height, width), (down, across) = g.shape, window.size
    if list(window.size) == list(window.strides) and max(window.dilations) == 1:
        shares = reshaped(g * (1 / (down * across)), (batch, channels, height, 1, width, 1))
        shares = broadcasted(shares, (batch, channels, height, down, width, across))
        return [
            _fitted(reshaped(shares, (batch, channels, height * down, width * across)), x, window)
        ]
    g = spaced(spaced(g, 2, window.strides[0]), 3, window.strides[1])
    full = window._replace(strides=(1, 1), pads=[(window.extent(axis) - 1,) * 2 for axis in (0, 1)])
    return [_fitted(apply("average_pool2d", g, window=full.size, **full.attributes()), x, window)]


def _winning_taps(x: Expression, y: Expression, window: Window) -> Expression:
    """The number of each window's first maximum. Padding never wins, nor does NaN."""
    x, winners = _with_padding(x, window, math.nan), ops.full_like(y, -1)
    for number, tap in reversed(list(enumerate(np.ndindex(*window.size)))):
        winners = ops.where(_tap(x, window, tap, y) == y, number, winners)
    return winners


@rule("max_pool2d")
def _max_pool(step: Step, g: Expression) -> Gradients:
    """The input is cut into cells of one stride. Each looks at the few windows that reach it."""
    [x], window = step.operands, _window(step)
    if window.extent(0) * window.extent(1) > _MOST_COMPARED_TAPS:
        places, flat = ops.flatten(max_pool_indices(x, window), 2), ops.flatten(zeros(x), 2)
        return [ops.scatter_add(flat, 2, places, ops.flatten(g, 2))]
    down, across = window.strides
    reach = [-(-window.extent(axis) // window.strides[axis]) for axis in (0, 1)]
    numbers = np.full((reach[0] * down, reach[1] * across), -2, g.dtype)
    taps = numbers[:: window.dilations[0], :: window.dilations[1]]
    taps[: window.size[0], : window.size[1]] = np.arange(math.prod(window.size)).reshape(
        window.size
    )
    numbers = numbers.reshape(reach[0], down, reach[1], across)
    # Channels go last, as in the backends' images. They would not move them for six axes.
    up, left = reach[0] - 1, reach[1] - 1
    batch, channels, height, width = g.shape[0], g.shape[1], g.shape[2] + up, g.shape[3] + left
    winners, g = [
        padded(permuted(v, (0, 2, 3, 1)), (0, up, left, 0), (0, up, left, 0))
        for v in (_winning_taps(x, step.result, window), g)
    ]

    def share(i: int, j: int) -> Expression:
        winner, gradient = [
            sliced(sliced(v, 1, up - i, height), 2, left - j, width)[:, :, None, :, None]
            for v in (winners, g)
        ]
        return ops.where(winner == numbers[i, :, None, j, :, None], gradient, 0)

    cells = functools.reduce(ops.add, itertools.starmap(share, np.ndindex(*reach)))
    pixels = reshaped(cells, (batch, height * down, width * across, channels))
    return [_fitted(permuted(pixels, (0, 3, 1, 2)), x, window)]
