"""Convolution and pooling."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ... import _ops as ops
from ..._errors import ShapeError
from ..._graph.sizes import larger
from ..._ops import pooling
from ..._ops.convolution import convolve, convolve_transposed
from ..._ops.indexing import positions
from ..._ops.patches import from_columns
from ..._ops.windows import Window
from .._registry import Operand, converts
from .._translate import Call
from .common import ints, one_of


def _halves(total: int, auto_pad: str) -> tuple[int, int]:
    less, more = total // 2, (total + 1) // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def window_over(
    spatial: Sequence[int],
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
) -> Window:
    """The window that ONNX's attributes describe, over axes of the sizes `spatial`."""
    auto_pad = auto_pad or "NOTSET"  # as ONNX Runtime reads an empty one
    one_of("auto_pad", auto_pad, ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"))
    rank = len(spatial)
    pads = pads if pads and auto_pad == "NOTSET" else (0, 0) * rank
    if len(kernel_shape) != rank or len(pads) != 2 * rank:
        raise ShapeError(f"the kernel {kernel_shape} or the pads {pads} do not fit {spatial}")
    pairs = list(zip(pads[:rank], pads[rank:], strict=True))
    window = Window(kernel_shape, strides or (1,) * rank, dilations or (1,) * rank, pairs)
    if auto_pad.startswith("SAME"):
        for axis, (size, stride) in enumerate(zip(spatial, window.strides, strict=True)):
            last_start = (size - 1) // stride * stride
            pairs[axis] = _halves(larger(last_start + window.extent(axis) - size, 0), auto_pad)
    return window


def filter_window(x: Operand, w: Operand, geometry: dict[str, Any]) -> Window:
    """The window of a convolution, whose `kernel_shape` may be left to its weights."""
    kernel = geometry.get("kernel_shape") or w.shape[2:]
    return window_over(x.shape[2:], **geometry | {"kernel_shape": kernel})


@converts("Conv")
def _conv(
    call: Call, x: Operand, w: Operand, bias: Operand = None, *, group: int, **geometry: Any
) -> Operand:
    return convolve(x, w, bias, filter_window(x, w, geometry), group)


@converts("ConvTranspose")
def _conv_transpose(
    call: Call,
    x: Operand,
    w: Operand,
    bias: Operand = None,
    *,
    group: int,
    output_padding: Sequence[int] = (),
    output_shape: Sequence[int] = (),
    **geometry: Any,
) -> Operand:
    spatial, auto_pad = x.shape[2:], geometry["auto_pad"]
    window = filter_window(x, w, geometry)
    if not output_shape and auto_pad.startswith("SAME"):
        output_shape = [size * stride for size, stride in zip(spatial, window.strides, strict=True)]
    pads = []
    for axis, extra in enumerate(output_padding or (0,) * window.rank):
        before, after = window.pads[axis]
        if output_shape:
            full = (spatial[axis] - 1) * window.strides[axis] + window.extent(axis) + extra
            excess = full - output_shape[axis - window.rank]
            before, after = _halves(excess, auto_pad) if excess > 0 else (0, excess)
        pads.append((before, after - extra))
    return convolve_transposed(x, w, bias, window._replace(pads=pads), group)


@converts("MaxPool")
def _max_pool(
    call: Call, x: Operand, *, ceil_mode: int = 0, storage_order: int = 0, **geometry: Any
) -> tuple[Operand, ...]:
    spatial = x.shape[2:]
    window = window_over(spatial, **geometry)
    maxima = pooling.max_pool(x, window, bool(ceil_mode))
    if not call.wants(1):
        return (maxima,)
    places = pooling.max_pool_indices(x, window, bool(ceil_mode))
    plane = math.prod(spatial)
    if storage_order:
        column_major = positions(x, plane).reshape(spatial[::-1]).T
        places = ops.take(column_major, places).astype(np.int64)
    planes = positions(x, math.prod(x.shape[:2])).astype(np.int64)
    return maxima, places + planes.reshape(x.shape[:2] + (1,) * len(spatial)) * plane


@converts("AveragePool")
def _average_pool(
    call: Call, x: Operand, *, count_include_pad: int, ceil_mode: int = 0, **geometry: Any
) -> Operand:
    window = window_over(x.shape[2:], **geometry)
    return pooling.average_pool(x, window, bool(ceil_mode), bool(count_include_pad))


@converts("LpPool")
def _lp_pool(call: Call, x: Operand, *, p: int, ceil_mode: int = 0, **geometry: Any) -> Operand:
    return pooling.lp_pool(x, p, window_over(x.shape[2:], **geometry), bool(ceil_mode))


@converts("GlobalAveragePool")
def _global_average_pool(call: Call, x: Operand) -> Operand:
    return ops.mean(x, range(2, x.ndim), keepdims=True)


@converts("GlobalMaxPool")
def _global_max_pool(call: Call, x: Operand) -> Operand:
    return ops.max(x, range(2, x.ndim), keepdims=True)


@converts("GlobalLpPool")
def _global_lp_pool(call: Call, x: Operand, *, p: int) -> Operand:
    return ops.vector_norm(x, axis=range(2, x.ndim), keepdims=True, ord=p)


@converts("MaxUnpool", known=(2,))
def _max_unpool(
    call: Call, x: Operand, indices: Operand, shape: Any = None, **geometry: Any
) -> Operand:
    if shape is None:
        spatial = x.shape[2:]
        shape = x.shape[:2] + window_over(spatial, **geometry).input_shape(spatial)
    flat = ops.zeros_like(x, shape=(math.prod(ints(shape)),))
    return ops.index_copy(flat, 0, indices.ravel(), x.ravel()).reshape(ints(shape))


@converts("Col2Im", known=(1, 2))
def _col2im(call: Call, x: Operand, image: Any, block: Any, **geometry: Any) -> Operand:
    spatial = tuple(ints(image))
    return from_columns(x, spatial, window_over(spatial, kernel_shape=ints(block), **geometry))
