"""Convolution and pooling, one window at a time."""

import functools
import itertools
import math

import numpy as np


def _each(value, rank):
    return list(value) if isinstance(value, tuple | list) else [value] * rank


def _geometry(kernel, stride, padding, dilation):
    """(kernel, stride, dilation, before, after) for each axis."""
    rank = len(kernel)
    strides, dilations = _each(stride, rank), _each(dilation, rank)
    if padding == "same":
        totals = [(k - 1) * d for k, d in zip(kernel, dilations, strict=True)]
        padding = [(total // 2, total - total // 2) for total in totals]
    pads = [_each(pad, 2) for pad in _each(0 if padding == "valid" else padding, rank)]
    return [(*axis, *pad) for *axis, pad in zip(kernel, strides, dilations, pads, strict=True)]


def _windows(spatial, geometry, ceil_mode=False):
    """For each axis, the coordinates that each window covers."""
    axes = []
    for size, (kernel, stride, dilation, before, after) in zip(spatial, geometry, strict=True):
        room = (size + before + after - (kernel - 1) * dilation - 1) / stride
        count = (math.ceil(room) if ceil_mode else math.floor(room)) + 1
        count -= ceil_mode and (count - 1) * stride >= size + before
        axes.append([i * stride - before + dilation * np.arange(kernel) for i in range(count)])
    return axes


def _links(spatial, axes):
    """(output place, kernel place, input place) of every tap that falls inside the input."""
    for output in np.ndindex(*map(len, axes)):
        for taps in itertools.product(
            *[enumerate(a[i]) for a, i in zip(axes, output, strict=True)]
        ):
            kernel, place = zip(*taps, strict=True)
            if all(0 <= i < size for i, size in zip(place, spatial, strict=True)):
                yield output, kernel, place


def _biased(y, bias):
    y = y.reshape(y.shape[0], y.shape[1] * y.shape[2], *y.shape[3:])
    return y if bias is None else y + bias.reshape(-1, *[1] * (y.ndim - 2))


def _in_groups(x, axis, groups):
    return np.stack(np.split(x, groups, axis), axis)


def _conv(x, w, bias=None, stride=1, padding=0, dilation=1, groups=1):
    if x.ndim < w.ndim:
        return _conv(x[None], w, bias, stride, padding, dilation, groups)[0]
    spatial = x.shape[2:]
    axes = _windows(spatial, _geometry(w.shape[2:], stride, padding, dilation))
    x, w = _in_groups(x, 1, groups), _in_groups(w, 0, groups)
    y = np.zeros((len(x), *w.shape[:2], *map(len, axes)), np.result_type(x, w))
    for output, kernel, place in _links(spatial, axes):
        y[..., *output] += np.einsum("ngc,goc->ngo", x[..., *place], w[..., *kernel])
    return _biased(y, bias)


def _conv_transpose(x, w, bias=None, stride=1, padding=0, output_padding=0, groups=1, dilation=1):
    geometry = _geometry(w.shape[2:], stride, padding, dilation)
    sizes = zip(x.shape[2:], geometry, _each(output_padding, x.ndim - 2), strict=True)
    spatial = [(n - 1) * s + (k - 1) * d + 1 - a - b + more for n, (k, s, d, a, b), more in sizes]
    if min(spatial) < 1:
        raise ValueError("the padding leaves no output")
    axes = [
        windows[:n] for windows, n in zip(_windows(spatial, geometry), x.shape[2:], strict=True)
    ]
    x, w = _in_groups(x, 1, groups), _in_groups(w, 0, groups)
    y = np.zeros((len(x), groups, w.shape[2], *spatial), x.dtype)
    for source, kernel, place in _links(spatial, axes):
        y[..., *place] += np.einsum("ngc,gco->ngo", x[..., *source], w[..., *kernel])
    return _biased(y, bias)


def conv_integer(x, w, x_zero_point=0, weight_zero_point=0, **options):
    zeros = np.reshape(weight_zero_point, (-1, *[1] * (w.ndim - 1))).astype(np.int32)
    return _conv(x.astype(np.int32) - x_zero_point, w.astype(np.int32) - zeros, **options)


def _pooled(x, axes, reduce):
    """`reduce(values [..., taps], their flat places, the window's coordinates)` of each window."""
    rank, results = len(axes), []
    spatial = x.shape[-rank:]
    for window in itertools.product(*axes):
        inside = [c[(c >= 0) & (c < size)] for c, size in zip(window, spatial, strict=True)]
        places = np.ravel_multi_index(np.ix_(*inside), spatial).ravel()
        planes = x.reshape(*x.shape[:-rank], math.prod(spatial))
        results.append(reduce(planes[..., places], places, window))
    return np.stack(results, -1).reshape(*x.shape[:-rank], *map(len, axes))


def _maxima(x, axes, return_indices):
    values = _pooled(x, axes, lambda v, *_: v.max(-1))
    return (
        (values, _pooled(x, axes, lambda v, places, _: places[v.argmax(-1)]))
        if return_indices
        else values
    )


def _max_pool(
    rank, x, size, stride=None, padding=0, dilation=1, ceil_mode=False, return_indices=False
):
    geometry = _geometry(_each(size, rank), stride or size, padding, dilation)
    return _maxima(x, _windows(x.shape[-rank:], geometry, ceil_mode), return_indices)


def _avg_pool(
    rank,
    x,
    size,
    stride=None,
    padding=0,
    ceil_mode=False,
    count_include_pad=True,
    divisor_override=None,
):
    geometry = _geometry(_each(size, rank), stride or size, padding, 1)

    def mean(values, places, window):
        axes = zip(window, x.shape[-rank:], geometry, strict=True)
        padded = math.prod([int((c < n + after).sum()) for c, n, (*_, after) in axes])
        return values.sum(-1) / (divisor_override or (padded if count_include_pad else len(places)))

    return _pooled(x, _windows(x.shape[-rank:], geometry, ceil_mode), mean)


def _lp_pool(rank, x, p, size, stride=None):
    return _avg_pool(rank, abs(x) ** p, size, stride, divisor_override=1) ** (1 / p)


def _adaptive(rank, x, output_size):
    sizes = [(n, m or n) for n, m in zip(x.shape[-rank:], _each(output_size, rank), strict=True)]
    return [[np.arange(i * n // m, math.ceil((i + 1) * n / m)) for i in range(m)] for n, m in sizes]


def _adaptive_avg_pool(rank, x, output_size):
    return _pooled(x, _adaptive(rank, x, output_size), lambda v, *_: v.mean(-1))


def _adaptive_max_pool(rank, x, output_size, return_indices=False):
    return _maxima(x, _adaptive(rank, x, output_size), return_indices)


def _max_unpool(rank, x, indices, size, output_size=None):
    spatial = output_size or [n * size for n in x.shape[-rank:]]
    result = np.zeros((*x.shape[:-rank], *spatial), x.dtype)
    for place, value in np.ndenumerate(x):
        result[place[:-rank] + np.unravel_index(indices[place], spatial)] = value
    return result


def unfold(x, kernel_size, dilation=1, padding=0, stride=1):
    kernel = _each(kernel_size, 2)
    axes = _windows(x.shape[2:], _geometry(kernel, stride, padding, dilation))
    columns = np.zeros((*x.shape[:2], *kernel, *map(len, axes)), x.dtype)
    for output, tap, place in _links(x.shape[2:], axes):
        columns[..., *tap, *output] = x[..., *place]
    return columns.reshape(len(x), -1, len(axes[0]) * len(axes[1]))


def fold(x, output_size, kernel_size, dilation=1, padding=0, stride=1):
    kernel = _each(kernel_size, 2)
    axes = _windows(output_size, _geometry(kernel, stride, padding, dilation))
    columns = x.reshape(len(x), -1, *kernel, *map(len, axes))
    image = np.zeros((*columns.shape[:2], *output_size), x.dtype)
    for output, tap, place in _links(output_size, axes):
        image[..., *place] += columns[..., *tap, *output]
    return image


def _of_each_rank(function):
    return [functools.partial(function, rank) for rank in (1, 2, 3)]


conv1d = conv2d = conv3d = _conv
conv_transpose1d = conv_transpose2d = conv_transpose3d = _conv_transpose
max_pool1d, max_pool2d, max_pool3d = _of_each_rank(_max_pool)
avg_pool1d, avg_pool2d, avg_pool3d = _of_each_rank(_avg_pool)
lp_pool1d, lp_pool2d, lp_pool3d = _of_each_rank(_lp_pool)
max_unpool1d, max_unpool2d, max_unpool3d = _of_each_rank(_max_unpool)
adaptive_avg_pool1d, adaptive_avg_pool2d, adaptive_avg_pool3d = _of_each_rank(_adaptive_avg_pool)
adaptive_max_pool1d, adaptive_max_pool2d, adaptive_max_pool3d = _of_each_rank(_adaptive_max_pool)
