"""Convolutions and transposed convolutions of any rank, all built on the 2-D primitive."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from .._errors import ArgumentError, ShapeError, UnsupportedError
from .._graph import Expression
from .._graph.sizes import agree, at_most, bounds, shapes_agree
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
from .movement import concatenate, full_like, pad_or_crop, repeat
from .views import expand_dims, flatten, flip, moveaxis, swapaxes
from .windows import Padding, Window, batched, per_axis, window_of

# Each takes a convolution of its own.
_MOST_DILATED_PHASES = 64

_Convolution: TypeAlias = Callable[
    [Expression, Expression, Operand | None, Window, int], Expression
]


def check_filters(
    x: Expression, w: Expression, window: Window, groups: int, transposed: bool
) -> None:
    window.check(x)
    if not shapes_agree(w.shape[2:], window.size):
        raise ShapeError(f"a weight of shape {w.shape} does not hold kernels of {window.size}")
    if not agree(w.shape[0] % at_least(1, groups, "groups"), 0):
        raise ShapeError(f"axis 0 of the weight {w.shape} does not divide into {groups} groups")
    channels = w.shape[0] if transposed else w.shape[1] * groups
    if not agree(x.shape[1], channels):
        raise ShapeError(
            f"the weight {w.shape} with groups={groups} needs {channels} input channels, "
            f"not {x.shape[1]}"
        )


def _checked_bias(bias: Operand | None, w: Expression) -> Expression | None:
    if bias is None:
        return None
    return require_shape(tensor(bias, w._graph, w.dtype), w.shape[:1], "bias")


def correlate(
    x: Expression,
    w: Expression,
    bias: Expression | None,
    window: Window,
    groups: int,
    zeros: tuple[Expression, ...] = (),
) -> Expression:
    """The bias directly follows the primitive, where backends add it to the unrounded sums.

    8-bit operands come with their zero points.
    """
    output, fill = window.output_shape(x.shape[2:]), zeros[0] if zeros else 0
    if any(bounds(pad)[0] < 0 for pair in window.pads for pad in pair):
        x = pad_or_crop(x, window.pads, value=fill)
        window = window._replace(pads=((0, 0),) * window.rank)
    if window.rank == 2:
        op = "integer_conv2d" if zeros else "conv2d"
        y = apply(op, x, w, *zeros, groups=groups, **window.attributes())
        return y if bias is None else y + along(bias, 1, 4)
    if window.rank == 1:
        rows = [reshaped(v, (*v.shape[:2], 1, v.shape[2])) for v in (x, w)]
        return flatten(correlate(rows[0], rows[1], bias, window.planar(), groups, zeros), 2)
    # The taps along the first axis become channels, and its outputs join the batch:
    # [N, C, D, ...] is read as [N * D', C * K, ...].
    padded = pad_or_crop(x, [window.pads[0], *[(0, 0)] * (window.rank - 1)], value=fill)
    planes = swapaxes(take(padded, window.taps(x, 0).T + window.pads[0][0], 2), 1, 2)
    planes = flatten(flatten(planes, 2, 3), 0, 1)
    y = correlate(planes, flatten(w, 1, 2), bias, window.axes(slice(1, None)), groups, zeros)
    return swapaxes(reshaped(y, (x.shape[0], output[0], *y.shape[1:])), 1, 2)


def convolve(
    x: Operand, w: Operand, bias: Operand | None, window: Window, groups: int
) -> Expression:
    """Cross-correlates x [N, C, ...] with w [O, C / groups, ...]."""
    x, w = promote(x, w)
    check_filters(require_float(x), w, window, groups, transposed=False)
    return correlate(x, w, _checked_bias(bias, w), window, groups)


def interleave_channels(y: Expression, factors: tuple[int, ...]) -> Expression:
    """[N, C * f * g, H, W] as [N, C, H * f, W * g], for any number of factors."""
    rank, (batch, channels, *spatial) = len(factors), y.shape
    channels //= math.prod(factors)
    order = [axis for a in range(2, 2 + rank) for axis in (a + rank, a)]
    y = permuted(reshaped(y, (batch, channels, *factors, *spatial)), (0, 1, *order))
    return reshaped(y, (batch, channels, *[n * f for n, f in zip(spatial, factors, strict=True)]))


class _Phases(NamedTuple):
    """`width` neighbouring phases from `first`. They start at neighbouring taps from `tap`."""

    first: int
    width: int
    tap: int
    taps: int  # of each


def _phases(size: int, stride: int, dilation: int) -> list[_Phases]:
    """Tap k serves phase `k * dilation % stride`. A phase that no tap serves is left out."""
    period = stride // math.gcd(stride, dilation)
    taps, longer = divmod(size, period)
    if dilation == 1:
        runs = [_Phases(0, longer, 0, taps + 1), _Phases(longer, stride - longer, longer, taps)]
        return [run for run in runs if run.width and run.taps]
    if min(size, period) > _MOST_DILATED_PHASES:
        raise UnsupportedError(
            f"with dilation, the stride or the kernel can be at most {_MOST_DILATED_PHASES}"
        )
    starts = range(min(size, period))
    return sorted(_Phases(k * dilation % stride, 1, k, taps + (k < longer)) for k in starts)


def _by_phases(
    x: Expression,
    w: Expression,
    bias: Expression | None,
    window: Window,
    groups: int,
    steps: Window,
    axis: int = 0,
) -> Expression:
    """[N, O, phases of each axis, steps of each axis], for w [O, phases so far, C, kernel].

    `steps` is the window of the ordinary convolution, settled for the axes before `axis`.
    """
    rank = window.rank
    if axis == rank:
        kernels = flip(flatten(w, 0, rank), range(2, rank + 2))
        biases = None if bias is None else repeat(bias, math.prod(w.shape[1 : rank + 1]))
        y = correlate(x, kernels, biases, steps._replace(size=kernels.shape[2:]), groups)
        return reshaped(y, (y.shape[0], *w.shape[: rank + 1], *y.shape[2:]))
    size, stride, dilation = window.size[axis], window.strides[axis], window.dilations[axis]
    place, period = w.ndim - rank + axis, stride // math.gcd(stride, dilation)
    parts, end = [], 0
    unserved = 0 if bias is None else along(bias, 1, 2 * rank + 2)
    for run in _phases(size, stride, dilation):
        if run.width == 1:
            taps = expand_dims(sliced(w, place, run.tap, run.taps, period), place + 1)
        else:
            taps = pad_or_crop(w, [(0, -size % stride), *[(0, 0)] * (rank - axis - 1)])
            taps = reshaped(taps, replaced(w.shape, place, -(-size // stride), stride))
            taps = sliced(sliced(taps, place, 0, run.taps), place + 1, run.tap, run.width)
        before, after = steps.pads[axis]
        delay = run.tap * dilation // stride
        pads = list(steps.pads)
        pads[axis] = (before + (run.taps - 1) * steps.dilations[axis] + delay, after - delay)
        kernels = moveaxis(taps, place + 1, axis + 1)
        y = _by_phases(x, kernels, bias, window, groups, steps._replace(pads=pads), axis + 1)
        parts += [full_like(y, unserved, shape=replaced(y.shape, axis + 2, run.first - end)), y]
        end = run.first + run.width
    parts.append(full_like(y, unserved, shape=replaced(y.shape, axis + 2, stride - end)))
    return concatenate([part for part in parts if part.shape[axis + 2]], axis + 2)


def convolve_transposed(
    x: Operand, w: Operand, bias: Operand | None, window: Window, groups: int
) -> Expression:
    """The transpose of `convolve`, for w [C, O / groups, ...]. The pads crop the output.

    Output q * stride + p is the sum over t of x[q - t] * w[t * stride + p]. So each phase p is an
    ordinary convolution with its own share of the taps, and no zero is inserted into the input or
    the kernel. Phases whose shares have one shape are the channels of one convolution.
    """
    x, w = promote(x, w)
    check_filters(require_float(x), w, window, groups, transposed=True)
    grouped = reshaped(w, (groups, w.shape[0] // groups, *w.shape[1:]))
    w = flatten(swapaxes(grouped, 1, 2), 0, 1)
    lengths = window.input_shape(x.shape[2:])
    dilations, pads, kept = [], [], []
    for axis, (_, stride, dilation, (before, after)) in enumerate(zip(*window, strict=True)):
        size, length = x.shape[axis + 2], lengths[axis]
        if not (at_most(1, length) and at_most(1, size)):
            raise ShapeError(f"axis {axis + 2} of the output would have size {length}")
        dilations.append(dilation // math.gcd(stride, dilation))
        pads.append((-(before // stride), (window.extent(axis) - after - 1) // stride))
        kept.append((before % stride, length))
    steps = Window((), (1,) * window.rank, dilations, pads)
    y = _by_phases(x, w, _checked_bias(bias, w), window, groups, steps)
    y = interleave_channels(flatten(y, 1, window.rank + 1), tuple(window.strides))
    for axis, (start, length) in enumerate(kept, 2):
        y = sliced(y, axis, start, length)
    return y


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
