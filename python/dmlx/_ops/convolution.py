"""Convolutions and transposed convolutions of any rank, all built on the 2-D primitive."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from .._errors import ArgumentError, ShapeError
from .._expression import Expression
from .building import (
    Ints,
    Operand,
    along,
    apply,
    at_least,
    operator,
    permuted,
    promote,
    replaced,
    require_float,
    require_shape,
    reshaped,
    sliced,
    tensor,
)
from .indexing import take
from .movement import pad_or_crop
from .views import flatten, flip, moveaxis, swapaxes
from .windows import Padding, Window, batched, per_axis, window_of

_Convolution: TypeAlias = Callable[
    [Expression, Expression, Operand | None, Window, int], Expression
]


def check_filters(
    x: Expression, w: Expression, window: Window, groups: int, transposed: bool
) -> None:
    window.check(x)
    if w.shape[2:] != tuple(window.size):
        raise ShapeError(f"a weight of shape {w.shape} does not hold kernels of {window.size}")
    if w.shape[0] % at_least(1, groups, "groups"):
        raise ShapeError(f"axis 0 of the weight {w.shape} does not divide into {groups} groups")
    channels = w.shape[0] if transposed else w.shape[1] * groups
    if x.shape[1] != channels:
        raise ShapeError(
            f"the weight {w.shape} with groups={groups} needs {channels} input channels, "
            f"not {x.shape[1]}"
        )


def _with_bias(y: Expression, bias: Operand | None) -> Expression:
    if bias is None:
        return y
    vector = require_shape(tensor(bias, y._graph, y.dtype), y.shape[1:2], "bias")
    return y + along(vector, 1, y.ndim)


def _correlate(x: Expression, w: Expression, window: Window, groups: int) -> Expression:
    output = window.output_shape(x.shape[2:])
    if min(min(pair) for pair in window.pads) < 0:
        x, window = pad_or_crop(x, window.pads), window._replace(pads=((0, 0),) * window.rank)
    if window.rank == 2:
        return apply("conv2d", x, w, groups=groups, **window.attributes())
    if window.rank == 1:
        rows = [reshaped(v, (*v.shape[:2], 1, v.shape[2])) for v in (x, w)]
        return flatten(_correlate(rows[0], rows[1], window.planar(), groups), 2)
    # The taps along the first axis become channels, and its outputs join the batch:
    # [N, C, D, ...] is read as [N * D', C * K, ...].
    [taps] = window.axes(slice(1)).taps(x.shape[2:3])
    padded = pad_or_crop(x, [window.pads[0], *[(0, 0)] * (window.rank - 1)])
    planes = swapaxes(take(padded, taps + window.pads[0][0], 2), 1, 2)
    planes = flatten(flatten(planes, 2, 3), 0, 1)
    y = _correlate(planes, flatten(w, 1, 2), window.axes(slice(1, None)), groups)
    return swapaxes(reshaped(y, (x.shape[0], output[0], *y.shape[1:])), 1, 2)


def convolve(
    x: Operand, w: Operand, bias: Operand | None, window: Window, groups: int
) -> Expression:
    """Cross-correlates x [N, C, ...] with w [O, C / groups, ...]."""
    x, w = promote(x, w)
    check_filters(require_float(x), w, window, groups, transposed=False)
    return _with_bias(_correlate(x, w, window, groups), bias)


def _split_phases(w: Expression, axis: int, stride: int, dilation: int) -> Expression:
    """Makes `stride` kernels of each one in w [O, ...]: kernel p holds taps p, p + stride, ..."""
    later = [(0, 0)] * (w.ndim - axis - 1)
    size = w.shape[axis]
    spaced = reshaped(w, replaced(w.shape, axis, size, 1))
    spaced = flatten(pad_or_crop(spaced, [(0, dilation - 1), *later]), axis, axis + 1)
    taps = (size - 1) * dilation // stride + 1
    spaced = pad_or_crop(spaced, [(0, taps * stride - size * dilation), *later])
    phases = reshaped(spaced, replaced(w.shape, axis, taps, stride))
    return flatten(moveaxis(phases, axis + 1, 1), 0, 1)


def interleave_channels(y: Expression, factors: tuple[int, ...]) -> Expression:
    """[N, C * f * g, H, W] as [N, C, H * f, W * g], for any number of factors."""
    rank, (batch, channels, *spatial) = len(factors), y.shape
    channels //= math.prod(factors)
    order = [axis for a in range(2, 2 + rank) for axis in (a + rank, a)]
    y = permuted(reshaped(y, (batch, channels, *factors, *spatial)), (0, 1, *order))
    return reshaped(y, (batch, channels, *[n * f for n, f in zip(spatial, factors, strict=True)]))


def convolve_transposed(
    x: Operand, w: Operand, bias: Operand | None, window: Window, groups: int
) -> Expression:
    """The transpose of `convolve`, for w [C, O / groups, ...]. The pads crop the output.

    Output q * stride + p is the sum over t of x[q - t] * w[t * stride + p]. So each phase p is an
    ordinary convolution with its own share of the taps, and no zero is inserted into the input.
    """
    x, w = promote(x, w)
    check_filters(require_float(x), w, window, groups, transposed=True)
    grouped = reshaped(w, (groups, w.shape[0] // groups, *w.shape[1:]))
    w = flatten(swapaxes(grouped, 1, 2), 0, 1)
    lengths = window.input_shape(x.shape[2:])
    dilations, pads, kept = [], [], []
    for axis, (_, stride, dilation, (before, _)) in enumerate(zip(*window, strict=True)):
        size, length = x.shape[axis + 2], lengths[axis]
        if length < 1 or size < 1:
            raise ShapeError(f"axis {axis + 2} of the output would have size {length}")
        if stride > 1:
            w, dilation = _split_phases(w, axis + 2, stride, dilation), 1
        first, end = before // stride, -(-(before + length) // stride)
        dilations.append(dilation)
        pads.append(((w.shape[axis + 2] - 1) * dilation - first, end - size))
        kept.append((before % stride, length))
    phases = Window(w.shape[2:], (1,) * window.rank, dilations, pads)
    y = _correlate(x, flip(w, range(2, w.ndim)), phases, groups)
    y = interleave_channels(y, tuple(window.strides))
    for axis, (start, length) in enumerate(kept, 2):
        y = sliced(y, axis, start, length)
    return _with_bias(y, bias)


def _layer(
    convolution: _Convolution,
    rank: int,
    operands: tuple[Operand, Operand, Operand | None],
    geometry: tuple[Ints, Padding, Ints],
    groups: int,
    output_padding: Ints = 0,
) -> Expression:
    x, w = promote(*operands[:2])
    if w.ndim != rank + 2:
        raise ShapeError(f"the weight needs {rank + 2} axes, but has shape {w.shape}")
    window = window_of(rank, w.shape[2:], *geometry)
    pads = []
    for axis, extra in enumerate(per_axis(output_padding, rank, "output_padding", 0)):
        if extra >= max(window.strides[axis], window.dilations[axis]):
            raise ArgumentError("output_padding must be less than the stride or the dilation")
        pads.append((window.pads[axis][0], window.pads[axis][1] - extra))
    window = window._replace(pads=pads)
    return batched(x, rank, lambda v: convolution(v, w, operands[2], window, groups))


@operator
def conv1d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Expression:
    """`conv2d` for x [N, C, L] and weight [O, C / groups, K]."""
    return _layer(convolve, 1, (x, weight, bias), (stride, padding, dilation), groups)


@operator
def conv2d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Expression:
    """Cross-correlates x [N, C, H, W] or [C, H, W] with weight [O, C / groups, KH, KW].

    `padding` is "valid", "same", one amount, or an amount or a (before, after) pair for each axis.

    >>> x = constant([[[[1.0, 2.0, 3.0]]]])
    >>> run(dmlx.conv2d(x, [[[[1.0, 10.0]]]], padding=(0, (1, 0))))
    [[[[10.0, 21.0, 32.0]]]]
    """
    return _layer(convolve, 2, (x, weight, bias), (stride, padding, dilation), groups)


@operator
def conv3d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Expression:
    """`conv2d` for x [N, C, D, H, W] and weight [O, C / groups, KD, KH, KW]."""
    return _layer(convolve, 3, (x, weight, bias), (stride, padding, dilation), groups)


@operator
def conv_transpose1d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Expression:
    """`conv_transpose2d` for x [N, C, L] and weight [C, O / groups, K].

    >>> run(dmlx.conv_transpose1d(constant([[[1.0, 2.0]]]), [[[1.0, 10.0]]], stride=2))
    [[[1.0, 10.0, 2.0, 20.0]]]
    """
    geometry = (stride, padding, dilation)
    return _layer(convolve_transposed, 1, (x, weight, bias), geometry, groups, output_padding)


@operator
def conv_transpose2d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Expression:
    """The transpose of `conv2d`, for x [N, C, H, W] and weight [C, O / groups, KH, KW].

    An axis of size n becomes (n - 1) * stride + dilation * (K - 1) + 1, less the padding on both
    sides, plus `output_padding`.
    """
    geometry = (stride, padding, dilation)
    return _layer(convolve_transposed, 2, (x, weight, bias), geometry, groups, output_padding)


@operator
def conv_transpose3d(
    x: Operand,
    weight: Operand,
    bias: Operand | None = None,
    stride: Ints = 1,
    padding: Padding = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Expression:
    """`conv_transpose2d` for x [N, C, D, H, W] and weight [C, O / groups, KD, KH, KW]."""
    geometry = (stride, padding, dilation)
    return _layer(convolve_transposed, 3, (x, weight, bias), geometry, groups, output_padding)
