"""The pooling functions of `torch.nn.functional`. The stride defaults to the kernel's size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from .._errors import ShapeError
from .._graph import Expression
from .._graph.sizes import at_most
from . import pooling
from .building import Ints, Operand, Shape, at_least, extents, is_sequence, operator, tensor
from .windows import Padding, Window, batched, extents_per_axis, window_of

# One size, or one for each axis, where None keeps the input's.
_OutputSize: TypeAlias = int | Sequence[int | None]
# An Expression, or with `return_indices` a pair of them.
_Maxima: TypeAlias = Any


def _window(
    rank: int, size: Ints, stride: Ints | None, padding: Padding = 0, dilation: Ints = 1
) -> Window:
    return window_of(rank, size, size if stride is None else stride, padding, dilation)


def _maxima(x: Operand, window: Window, ceil_mode: bool, return_indices: bool) -> _Maxima:
    x = tensor(x)
    values = batched(x, window.rank, lambda v: pooling.max_pool(v, window, ceil_mode))
    if not return_indices:
        return values
    return values, batched(x, window.rank, lambda v: pooling.max_pool_indices(v, window, ceil_mode))


def _means(
    x: Operand, window: Window, ceil_mode: bool, count_include_pad: bool, divisor: int | None
) -> Expression:
    def pool(v: Expression) -> Expression:
        if divisor is None:
            return pooling.average_pool(v, window, ceil_mode, count_include_pad)
        return pooling.sum_pool(v, window, ceil_mode, at_least(1, divisor, "divisor_override"))

    return batched(tensor(x), window.rank, pool)


def _norms(x: Operand, p: float, window: Window, ceil_mode: bool) -> Expression:
    return batched(tensor(x), window.rank, lambda v: pooling.lp_pool(v, p, window, ceil_mode))


def _output_shape(x: Expression, sizes: Any) -> Shape:
    rank = x.ndim - 2
    if is_sequence(sizes) and len(sizes) == rank:
        sizes = [x.shape[axis] if size is None else size for axis, size in enumerate(sizes, 2)]
    return extents_per_axis(sizes, rank, "output_size")


def _adaptive_means(x: Operand, rank: int, sizes: _OutputSize) -> Expression:
    return batched(
        tensor(x), rank, lambda v: pooling.adaptive_average_pool(v, _output_shape(v, sizes))
    )


def _adaptive_maxima(x: Operand, rank: int, sizes: _OutputSize, return_indices: bool) -> _Maxima:
    x = tensor(x)
    values = batched(x, rank, lambda v: pooling.adaptive_max_pool(v, _output_shape(v, sizes)))
    if not return_indices:
        return values
    output = values.shape[-rank:]
    return values, batched(x, rank, lambda v: pooling.adaptive_max_pool_indices(v, output))


def _unpooled(x: Operand, indices: Operand, window: Window, output_size: Ints | None) -> Expression:
    x, rank = tensor(x), window.rank
    places = tensor(indices, x._graph)

    def unpool(v: Expression) -> Expression:
        spatial = window.input_shape(v.shape[2:])
        if output_size is not None:
            spatial = extents(output_size, "output_size")[-rank:]
        if len(spatial) != rank or not all(at_most(1, size) for size in spatial):
            raise ShapeError(f"{spatial} is not a size for {rank} spatial axes")
        return pooling.max_unpool(v, places if v is x else places[None], spatial)

    return batched(x, rank, unpool)


@operator
def max_pool1d(
    x: Operand,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> _Maxima:
    """`max_pool2d` for x [N, C, L]."""
    return _maxima(x, _window(1, kernel_size, stride, padding, dilation), ceil_mode, return_indices)


@operator
def max_pool2d(
    x: Operand,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> _Maxima:
    """The maximum of each window of x [N, C, H, W] or [C, H, W].

    With `return_indices`, also the int64 position of each maximum in its flattened plane.

    >>> run(dmlx.max_pool2d(constant([[[1, 5, 2, 0], [3, 4, 1, 1]]]), 2))
    [[[5, 2]]]
    """
    return _maxima(x, _window(2, kernel_size, stride, padding, dilation), ceil_mode, return_indices)


@operator
def max_pool3d(
    x: Operand,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> _Maxima:
    """`max_pool2d` for x [N, C, D, H, W]."""
    return _maxima(x, _window(3, kernel_size, stride, padding, dilation), ceil_mode, return_indices)


@operator
def avg_pool1d(
    x: Operand,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Expression:
    """`avg_pool2d` for x [N, C, L]."""
    window = _window(1, kernel_size, stride, padding)
    return _means(x, window, ceil_mode, count_include_pad, divisor_override)


@operator
def avg_pool2d(
    x: Operand,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Expression:
    """The mean of each window of x [N, C, H, W] or [C, H, W]."""
    window = _window(2, kernel_size, stride, padding)
    return _means(x, window, ceil_mode, count_include_pad, divisor_override)


@operator
def avg_pool3d(
    x: Operand,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Expression:
    """`avg_pool2d` for x [N, C, D, H, W]."""
    window = _window(3, kernel_size, stride, padding)
    return _means(x, window, ceil_mode, count_include_pad, divisor_override)


@operator
def lp_pool1d(
    x: Operand,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
) -> Expression:
    """`lp_pool2d` for x [N, C, L]."""
    return _norms(x, norm_type, _window(1, kernel_size, stride), ceil_mode)


@operator
def lp_pool2d(
    x: Operand,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
) -> Expression:
    """`sum(abs(x) ** norm_type) ** (1 / norm_type)` over each window of x [N, C, H, W]."""
    return _norms(x, norm_type, _window(2, kernel_size, stride), ceil_mode)


@operator
def lp_pool3d(
    x: Operand,
    norm_type: float,
    kernel_size: Ints,
    stride: Ints | None = None,
    ceil_mode: bool = False,
) -> Expression:
    """`lp_pool2d` for x [N, C, D, H, W]."""
    return _norms(x, norm_type, _window(3, kernel_size, stride), ceil_mode)


@operator
def adaptive_avg_pool1d(x: Operand, output_size: _OutputSize) -> Expression:
    """`adaptive_avg_pool2d` for x [N, C, L]."""
    return _adaptive_means(x, 1, output_size)


@operator
def adaptive_avg_pool2d(x: Operand, output_size: _OutputSize) -> Expression:
    """The means of windows chosen to turn x [N, C, H, W] into [N, C, *output_size]."""
    return _adaptive_means(x, 2, output_size)


@operator
def adaptive_avg_pool3d(x: Operand, output_size: _OutputSize) -> Expression:
    """`adaptive_avg_pool2d` for x [N, C, D, H, W]."""
    return _adaptive_means(x, 3, output_size)


@operator
def adaptive_max_pool1d(
    x: Operand, output_size: _OutputSize, return_indices: bool = False
) -> _Maxima:
    """`adaptive_max_pool2d` for x [N, C, L]."""
    return _adaptive_maxima(x, 1, output_size, return_indices)


@operator
def adaptive_max_pool2d(
    x: Operand, output_size: _OutputSize, return_indices: bool = False
) -> _Maxima:
    """The maxima of windows chosen to turn x [N, C, H, W] into [N, C, *output_size]."""
    return _adaptive_maxima(x, 2, output_size, return_indices)


@operator
def adaptive_max_pool3d(
    x: Operand, output_size: _OutputSize, return_indices: bool = False
) -> _Maxima:
    """`adaptive_max_pool2d` for x [N, C, D, H, W]."""
    return _adaptive_maxima(x, 3, output_size, return_indices)


@operator
def max_unpool1d(
    x: Operand,
    indices: Operand,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    output_size: Ints | None = None,
) -> Expression:
    """`max_unpool2d` for x [N, C, L]."""
    return _unpooled(x, indices, _window(1, kernel_size, stride, padding), output_size)


@operator
def max_unpool2d(
    x: Operand,
    indices: Operand,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    output_size: Ints | None = None,
) -> Expression:
    """Puts the maxima from `max_pool2d` back at their `indices`, among zeros."""
    return _unpooled(x, indices, _window(2, kernel_size, stride, padding), output_size)


@operator
def max_unpool3d(
    x: Operand,
    indices: Operand,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Padding = 0,
    output_size: Ints | None = None,
) -> Expression:
    """`max_unpool2d` for x [N, C, D, H, W]."""
    return _unpooled(x, indices, _window(3, kernel_size, stride, padding), output_size)
