"""Moving image patches to and from channels."""

from __future__ import annotations

import math

from .._errors import ShapeError
from .._graph import Expression
from .._graph.sizes import agree
from .building import (
    Ints,
    Operand,
    Shape,
    at_least,
    cast,
    operator,
    permuted,
    require_rank,
    reshaped,
    tensor,
)
from .convolution import interleave_channels
from .dtypes import index_type
from .indexing import positions, take
from .movement import pad_or_crop, zeros_like
from .updates import index_add
from .views import flatten
from .windows import Padding, Window, batched, extents_per_axis, window_of


def _padded_shape(spatial: Shape, window: Window) -> Shape:
    return tuple([size + sum(pads) for size, pads in zip(spatial, window.pads, strict=True)])


def _places(x: Expression, spatial: Shape, window: Window) -> Expression:
    """[element of the window, window]: the position read in the flattened, padded plane."""
    padded, output = _padded_shape(spatial, window), window.output_shape(spatial)
    pitches = [math.prod(padded[axis + 1 :]) for axis in range(window.rank)]
    steps = zip((*window.dilations, *window.strides), pitches * 2, strict=True)
    dtype = index_type(math.prod(padded))
    places = tensor(0, x._graph, dtype)
    for count, (step, pitch) in zip((*window.size, *output), steps, strict=True):
        places = places[..., None] + cast(positions(x, count), dtype) * (step * pitch)
    return reshaped(places, (math.prod(window.size), math.prod(output)))


def to_columns(x: Expression, window: Window) -> Expression:
    """[N, C, ...] as [N, C * elements of a window, windows]."""
    window.check(x)
    planes = flatten(pad_or_crop(x, window.pads), 2)
    return flatten(take(planes, _places(x, x.shape[2:], window), 2), 1, 2)


def from_columns(columns: Expression, spatial: Shape, window: Window) -> Expression:
    """The transpose of `to_columns`: overlapping windows add up."""
    spatial = tuple(spatial)
    window.check(zeros_like(columns, shape=(1, 1, *spatial)))
    places, padded = _places(columns, spatial, window), _padded_shape(spatial, window)
    elements, windows = places.shape
    if columns.ndim != 3 or not (
        agree(columns.shape[1] % elements, 0) and agree(columns.shape[2], windows)
    ):
        raise ShapeError(f"the columns must be [N, C * {elements}, {windows}], not {columns.shape}")
    leading = (columns.shape[0], columns.shape[1] // elements)
    planes = zeros_like(columns, shape=(*leading, math.prod(padded)))
    planes = index_add(planes, 2, flatten(places), reshaped(columns, (*leading, places.size)))
    crops = [(-before, -after) for before, after in window.pads]
    return pad_or_crop(reshaped(planes, leading + padded), crops)


@operator
def unfold(
    x: Operand, kernel_size: Ints, dilation: Ints = 1, padding: Padding = 0, stride: Ints = 1
) -> Expression:
    """The windows of x [N, C, H, W] as the columns of [N, C * KH * KW, windows].

    >>> run(dmlx.unfold(constant([[[[1, 2, 3]]]]), (1, 2)))
    [[[1, 2], [2, 3]]]
    """
    window = window_of(2, kernel_size, stride, padding, dilation)
    return batched(tensor(x), 2, lambda v: to_columns(v, window))


@operator
def fold(
    x: Operand,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Padding = 0,
    stride: Ints = 1,
) -> Expression:
    """Adds the columns of `unfold` back into an image of `output_size`."""
    window = window_of(2, kernel_size, stride, padding, dilation)
    spatial = extents_per_axis(output_size, 2, "output_size")
    return batched(tensor(x), 1, lambda v: from_columns(v, spatial, window))


def _images(x: Expression) -> Expression:
    require_rank(x, 3)
    return reshaped(x, (math.prod(x.shape[:-3]), *x.shape[-3:]))


@operator
def pixel_shuffle(x: Operand, upscale_factor: int) -> Expression:
    """[..., C * r * r, H, W] as [..., C, H * r, W * r].

    >>> run(dmlx.pixel_shuffle(constant([[[1]], [[2]], [[3]], [[4]]]), 2))
    [[[1, 2], [3, 4]]]
    """
    x, factor = tensor(x), at_least(1, upscale_factor, "upscale_factor")
    images = _images(x)
    if not agree(images.shape[1] % factor**2, 0):
        raise ShapeError(f"{images.shape[1]} channels are not a multiple of {factor**2}")
    result = interleave_channels(images, (factor, factor))
    return reshaped(result, x.shape[:-3] + result.shape[1:])


@operator
def pixel_unshuffle(x: Operand, downscale_factor: int) -> Expression:
    """The inverse of `pixel_shuffle`."""
    x, factor = tensor(x), at_least(1, downscale_factor, "downscale_factor")
    batch, channels, height, width = _images(x).shape
    if not (agree(height % factor, 0) and agree(width % factor, 0)):
        raise ShapeError(f"the size {(height, width)} is not a multiple of {factor}")
    height, width = height // factor, width // factor
    blocks = reshaped(x, (batch * channels, height, factor, width, factor))
    shape = (*x.shape[:-3], channels * factor**2, height, width)
    return reshaped(permuted(blocks, (0, 2, 4, 1, 3)), shape)
